package service

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter/cmd/internal/store"
	"github.com/ratelimiter/ratelimiter/storage/file"
)

const (
	lockTimeout = shutdownTimeout + 5*time.Second // for the instance before this one to drain and write
	lockPoll    = 100 * time.Millisecond
)

// chooseStore opens the storage that was named. If none was, rules from a file get a state
// file, so that a restart hands out no new allowance.
func (s *service) chooseStore(ctx context.Context, sampled bool) (store.Store, error) {
	if s.storage != "" || sampled || s.tls != (store.TLSFiles{}) { // store.Open refuses the last
		return store.Open(ctx, cmp.Or(s.storage, "memory"), store.Options{MaxKeys: s.maxKeys, TLS: s.tls})
	}
	opened, err := s.openStateFile(ctx)
	if err == nil || errors.Is(err, context.Canceled) || errors.As(err, new(addressError)) {
		return opened, err
	}
	return opened, fmt.Errorf("the state file: %w\nMend that, or set $STATE_DIRECTORY to a writable directory, or use -storage=file:PATH. "+
		"With -storage=memory the service starts, and each restart forgets all usage", err)
}

// An addressError is one that listening would meet too.
type addressError struct{ error }

// openStateFile waits for an instance that has stopped listening and is still draining.
func (s *service) openStateFile(ctx context.Context) (store.Store, error) {
	path, err := s.statePath()
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return store.Store{}, err
	}
	for deadline, first := time.Now().Add(lockTimeout), true; ; first = false {
		opened, err := store.File(path, s.maxKeys)
		if !errors.Is(err, file.ErrLocked) || anyPort(s.listen) || time.Now().After(deadline) {
			return opened, err
		}
		probe, err := net.Listen("tcp", s.listen)
		if err != nil {
			return store.Store{}, addressError{fmt.Errorf("-p: %w", err)}
		}
		probe.Close()
		if first {
			s.log.Info("waiting for the previous instance to close the state file", "path", path, "for", lockTimeout)
		}
		select {
		case <-ctx.Done():
			return store.Store{}, context.Canceled
		case <-time.After(lockPoll):
		}
	}
}

// anyPort reports whether the system chooses the port, so that a free address says nothing of another instance.
func anyPort(address string) bool {
	_, port, err := net.SplitHostPort(address)
	return err == nil && strings.TrimLeft(port, "0") == ""
}

// statePath resolves no symlink, since a ConfigMap's leads somewhere new after each change.
func (s *service) statePath() (string, error) {
	dir, err := stateDirectory(runtime.GOOS, s.Getenv)
	if err != nil {
		return "", err
	}
	rules, err := filepath.Abs(s.File)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(rules + "\x00" + s.listen))
	return filepath.Join(dir, fmt.Sprintf("usage-%x.db", sum[:8])), nil
}

func stateDirectory(goos string, getenv func(string) string) (string, error) {
	if dirs := filepath.SplitList(getenv("STATE_DIRECTORY")); len(dirs) > 0 && dirs[0] != "" { // systemd may list several
		return dirs[0], nil
	}
	if dir := getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) { // its specification has a relative one ignored
		return filepath.Join(dir, "ratelimiter"), nil
	}
	variable, below := "HOME", ".local/state"
	switch goos {
	case "darwin":
		below = "Library/Application Support"
	case "windows":
		variable, below = "LocalAppData", ""
	}
	if getenv(variable) == "" {
		return "", fmt.Errorf("there is no state directory, as $%s is not set", variable)
	}
	return filepath.Join(getenv(variable), below, "ratelimiter"), nil
}
