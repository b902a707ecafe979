//go:build unix

package main

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRuleFilesInTheDocs(t *testing.T) {
	for _, file := range blocks(t, "docs/rules.md", "json") {
		out, err := exec.Command(binary, "check", write(t, "rules.json", file)).CombinedOutput()
		assert.NoError(t, err, string(out))
	}
}
