// Package repotest checks the module as a whole: its imports and its manual.
package repotest

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	root   = "../../.."
	module = "github.com/ratelimiter/ratelimiter"
)

func runGo(t *testing.T, args ...string) string {
	var stderr strings.Builder
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stderr = root, &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	return string(out)
}

func TestImportsPointOneWay(t *testing.T) {
	layers := [][]string{
		{"/algorithms"},
		{"/storage"},
		{"/storage/memory"},
		{"/storage/file", "/storage/ristretto", "/storage/memcached", "/storage/redisstore", "/storage/postgres", "/storage/storagetest"},
		{""},
		{"/requestlimit"},
		{"/httplimit", "/grpclimit", "/throttle"},
		{"/proxy", "/rules"},
		{"/promlimit"},
		{"/cmd/ratelimiter/internal/service"},
	}
	for i, layer := range layers {
		for _, pkg := range layer {
			imported := strings.Fields(runGo(t, "list", "-deps", module+pkg))
			for _, other := range slices.Concat(layers[i:]...) {
				assert.Equal(t, other == pkg, slices.Contains(imported, module+other), "%s and %s", module+pkg, module+other)
			}
		}
	}
}

// What an adapter needs of the core, a user's own middleware needs too.
func TestNothingAboveTheVerbsImportsTheCore(t *testing.T) {
	mayImport := regexp.MustCompile("^" + module + "($|/storage/|/internal/core/)")
	for line := range strings.Lines(runGo(t, "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")) {
		if pkg, imports, _ := strings.Cut(line, " "); !mayImport.MatchString(pkg) {
			assert.NotContains(t, imports, module+"/internal/core/", pkg)
		}
	}
}

func TestTheLightPackagesNeedOnlyXTime(t *testing.T) {
	modules := func(args ...string) []string {
		list := strings.Fields(runGo(t, append([]string{"list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}"}, args...)...))
		return slices.Compact(slices.Sorted(slices.Values(list)))
	}
	light := []string{".", "./requestlimit", "./httplimit", "./throttle", "./proxy"}
	assert.Equal(t, []string{module}, modules("./algorithms"))
	assert.Equal(t, []string{module, "golang.org/x/time"}, modules(light...))

	// What their tests import enters a user's go.sum.
	assert.NotRegexp(t, "bbolt|pgx|redis|memcache|ristretto|fasthttp|prometheus|grpc|protobuf|genproto", modules(append([]string{"-test", "./rules"}, light...)...))
	assert.NotContains(t, runGo(t, "mod", "edit", "-print"), "replace", "go install refuses a module that has one")
}

func files(t *testing.T, extension string) map[string]string {
	found := map[string]string{}
	require.NoError(t, filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.Name() == "node_modules" {
			return fs.SkipDir
		}
		if err != nil || filepath.Ext(path) != extension {
			return err
		}
		text, err := os.ReadFile(path)
		found[path] = string(text)
		return err
	}))
	require.NotEmpty(t, found)
	return found
}

func unindented(code string) string { return strings.Join(strings.Fields(code), " ") }

// Every Go file is compiled by the tests of its module.
func TestGoInTheManualIsTakenFromCodeThatCompiles(t *testing.T) {
	var code []string
	for _, text := range files(t, ".go") {
		code = append(code, unindented(text))
	}
	blocks := 0
	for page, text := range files(t, ".md") {
		for _, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(text, -1) {
			blocks++
			want := unindented(block[1])
			assert.True(t, slices.ContainsFunc(code, func(file string) bool { return strings.Contains(file, want) }), "%s has Go that no file has:\n%s", page, block[1])
		}
	}
	assert.Positive(t, blocks)
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	pages := files(t, ".md")
	for page, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(text, -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			_, err := os.Stat(target)
			assert.NoError(t, err, page)
			if link[2] != "" {
				heading := regexp.MustCompile(`(?mi)^#+ ` + strings.ReplaceAll(link[2], "-", `\W+`) + `\W*$`)
				assert.True(t, heading.MatchString(pages[target]), "%s links to %s", page, link[0])
			}
		}
	}
}
