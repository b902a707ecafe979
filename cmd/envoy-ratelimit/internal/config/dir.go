package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter/cmd/internal/daemon"
)

// A File is one of a directory's, as it was when that was listed.
type File struct {
	Path string
	info fs.FileInfo
}

// Unchanged reports whether two listings show no change.
func Unchanged(a, b []File) bool {
	return slices.EqualFunc(a, b, func(a, b File) bool { return a.Path == b.Path && daemon.Unchanged(a.info, b.info) })
}

// maxFolderDepth ends a loop of links.
const maxFolderDepth = 16

// List returns every file under dir, whatever its extension, through any links. It always leaves
// out the names that begin with "..", in which a Kubernetes ConfigMap keeps a second copy.
func List(dir string, opts Options) ([]File, error) { return list(nil, dir, "", opts, 0) }

// ListNamed returns the files of the folder parent/name, and of whatever is called name.* beside it.
func ListNamed(parent, name string, opts Options) ([]File, error) {
	beside, err := list(nil, parent, name+".", opts, 0)
	if err != nil {
		return nil, err
	}
	inside, err := List(filepath.Join(parent, name), opts)
	if err != nil && (len(beside) == 0 || !errors.Is(err, fs.ErrNotExist)) {
		return nil, err
	}
	return append(inside, beside...), nil
}

func list(files []File, dir, prefix string, opts Options, depth int) ([]File, error) {
	if depth > maxFolderDepth {
		return nil, fmt.Errorf("%s: folders are nested more than %d deep; remove the link that leads back", dir, maxFolderDepth)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) || strings.HasPrefix(entry.Name(), "..") || opts.IgnoreDotFiles && strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		switch info, err := os.Stat(path); {
		case errors.Is(err, fs.ErrNotExist): // a ConfigMap removes a file before its link
		case err != nil:
			return nil, err
		case info.IsDir():
			if files, err = list(files, path, "", opts, depth+1); err != nil {
				return nil, err
			}
		case info.Mode().IsRegular():
			files = append(files, File{path, info})
		}
	}
	return files, nil
}

const maxFileSize = 64 << 20

// Load reads a listing. One bad file fails it all, and each one's first error is returned.
func Load(files []File, opts Options) (*Config, error) {
	c := &Config{Domains: map[string]*Domain{}}
	var errs []error
	for _, f := range files {
		if f.info.Size() > maxFileSize {
			errs = append(errs, fmt.Errorf("%s: the file is larger than 64 MB; split it, and set MERGE_DOMAIN_CONFIG=true", f.Path))
			continue
		}
		text, err := os.ReadFile(f.Path)
		if err == nil {
			err = c.Add(f.Path, text, opts)
		}
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return c, nil
}
