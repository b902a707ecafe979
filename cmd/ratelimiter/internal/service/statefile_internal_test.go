package service

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestStateDirectory(t *testing.T) {
	type env = map[string]string
	xdg := t.TempDir()
	for _, c := range []struct {
		goos string
		env  env
		want string
	}{
		{"linux", env{"STATE_DIRECTORY": "a" + string(filepath.ListSeparator) + "b", "XDG_STATE_HOME": xdg, "HOME": "/h"}, "a"},
		{"linux", env{"XDG_STATE_HOME": xdg, "HOME": "/h"}, xdg + "/ratelimiter"},
		{"linux", env{"XDG_STATE_HOME": "relative", "HOME": "/h"}, "/h/.local/state/ratelimiter"},
		{"darwin", env{"HOME": "/h"}, "/h/Library/Application Support/ratelimiter"},
		{"windows", env{"LocalAppData": "/l", "HOME": "/h"}, "/l/ratelimiter"},
		{"linux", nil, ""},
	} {
		dir, err := stateDirectory(c.goos, func(name string) string { return c.env[name] })
		assert.Equal(t, filepath.FromSlash(c.want), dir)
		assert.Equal(t, c.want == "", err != nil)
	}
}
