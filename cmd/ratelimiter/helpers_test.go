//go:build unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

// read returns a file of the repository.
func read(t *testing.T, path string) string {
	text, err := os.ReadFile("../../" + path)
	require.NoError(t, err)
	return string(text)
}

// blocks returns the code blocks that a page has in one language.
func blocks(t *testing.T, page, language string) (texts []string) {
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(read(t, page), -1) {
		texts = append(texts, block[1])
	}
	require.NotEmpty(t, texts)
	return texts
}

func write(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// unpackaged is testserver.Require for a program that Debian lacks, and that scripts/test.sh therefore cannot always install.
func unpackaged(t *testing.T, program, requiredBy string) string {
	path, err := exec.LookPath(program)
	if err != nil {
		missing := program + " is not on PATH; scripts/test.sh installs it if there is Homebrew or micromamba"
		require.NotEqual(t, "1", os.Getenv(requiredBy), missing)
		t.Skip(missing)
	}
	return path
}

// succeed runs a command to its end, and returns all that it printed.
func succeed(t *testing.T, argv ...string) string {
	t.Helper()
	out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	require.NoError(t, err, string(out))
	return string(out)
}

// find returns the first group of a pattern that must match.
func find(t *testing.T, pattern, text string) string {
	t.Helper()
	found := regexp.MustCompile(pattern).FindStringSubmatch(text)
	require.NotNil(t, found, pattern)
	return found[1]
}
