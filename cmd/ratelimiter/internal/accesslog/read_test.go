package accesslog

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func lineAt(second int, path string) string {
	return "::1 - - [" + stampTime.Add(time.Duration(second)*time.Second).Format(commonTimeLayout) + `] "GET /` + path + ` HTTP/1.1" 200 1` + "\n"
}

// logOf has a request at each second, whose path is that second.
func logOf(seconds ...int) string {
	var text strings.Builder
	for _, second := range seconds {
		text.WriteString(lineAt(second, strconv.Itoa(second)))
	}
	return text.String()
}

func upTo(count int) (numbers []int) {
	for i := range count {
		numbers = append(numbers, i)
	}
	return numbers
}

func gzipped(text string) string {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func writeFiles(t testing.TB, texts ...string) (paths []string) {
	dir := t.TempDir()
	for i, text := range texts {
		paths = append(paths, filepath.Join(dir, strconv.Itoa(i)))
		require.NoError(t, os.WriteFile(paths[i], []byte(text), 0o600))
	}
	return paths
}

// readAll returns the number in each request's path, and checks what holds for any input.
func readAll(t *testing.T, stdin io.Reader, paths ...string) (numbers []int, stats Stats, err error) {
	var last int64
	stats, err = Read(t.Context(), paths, stdin, nil, func(r *Request) {
		if r.Time < last {
			assert.Fail(t, "time went back", r.Path)
		}
		last = r.Time
		number, _ := strconv.Atoi(strings.TrimPrefix(r.Path, "/"))
		numbers = append(numbers, number)
		for name := range headerValues {
			r.Header(name)
		}
	})
	if err == nil {
		assert.Len(t, numbers, stats.Lines-stats.Skipped)
	}
	return numbers, stats, err
}

func readText(t *testing.T, text string) ([]int, Stats) {
	numbers, stats, err := readAll(t, strings.NewReader(text), "-")
	require.NoError(t, err)
	return numbers, stats
}

func TestEncodings(t *testing.T) {
	text := logOf(upTo(3000)...)
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
	for name, stored := range map[string]string{
		"plain": text, "CRLF": crlf, "BOM": "\uFEFF" + text, "UTF-16LE": little, "UTF-16BE in gzip": gzipped(big),
		"gzip members":    gzipped(text[:1000]) + gzipped("") + gzipped(text[1000:]),
		"no last newline": strings.TrimSpace(text),
		"blank lines":     strings.ReplaceAll(text, "\n", "\n \r\n\n"),
		"copytruncate":    strings.Repeat("\x00", maxUnknownBytes+maxLineBytes) + text,
		"crash":           strings.Replace(text, "\n", "\n::1 - - [0\x00\x00\x00", 1) + "\x00\x00",
	} {
		numbers, stats := readText(t, stored)
		assert.True(t, slices.Equal(upTo(3000), numbers), name)
		assert.Equal(t, Stats{Lines: 3000}, stats, name)
	}
}

func TestSkippedLines(t *testing.T) {
	ofLength := func(length int) string {
		return lineAt(2, "2?"+strings.Repeat("x", length+1-len(lineAt(2, "2?"))))
	}
	huge := ofLength(3 * maxLineBytes)
	numbers, stats := readText(t, logOf(1)+"\n"+huge+ofLength(maxLineBytes)+ofLength(maxLineBytes+1)+"junk\n"+logOf(3)+logOf(4)[:50])
	assert.Equal(t, []int{1, 2, 3}, numbers)
	assert.Equal(t, Stats{Lines: 7, Skipped: 4, FirstSkipped: &Line{"standard input", 3, huge[:200]}}, stats)

	_, stats = readText(t, logOf(1)+strings.TrimSpace(huge))
	assert.Equal(t, 1, stats.Skipped)
}

func TestDamagedGzip(t *testing.T) {
	stored := gzipped(logOf(upTo(2000)...))
	numbers, stats := readText(t, stored[:len(stored)/2])
	assert.Greater(t, len(numbers), 500)
	assert.Equal(t, upTo(len(numbers)), numbers)
	assert.Equal(t, []string{"standard input is cut short: the rest of its gzip data is missing"}, stats.Warnings)

	numbers, stats = readText(t, stored+"this is not gzip")
	assert.Len(t, numbers, 2000)
	assert.Contains(t, stats.Warnings[0], "is damaged")
}

type endless string

func (e endless) Read(p []byte) (int, error) { return copy(p, e), nil }

func TestErrors(t *testing.T) {
	files := writeFiles(t, logOf(1), "", "junk\n", gzipped("x")[:5])
	for _, c := range []struct {
		want  string
		stdin io.Reader
		paths []string
	}{
		{"no log files", nil, nil},
		{"only once", nil, []string{"-", "-"}},
		{"is a directory", nil, []string{"-", t.TempDir()}},
		{files[0] + "x: ", nil, []string{"-", files[0] + "x"}},
		{"no requests to read: " + files[1] + " is empty", nil, files[1:2]},
		{"is cut short", nil, files[3:]},
		{files[2] + `: none of its lines is readable (line 1 is "junk"); the formats are ` + formatNames, nil, files},
		{"none of its first 10,000 lines", endless("junk\n"), []string{"-"}},
		{"no line in its first 16 MB", endless(strings.Repeat("x", 999)), []string{"-"}},
		{"standard input: broken", io.MultiReader(strings.NewReader(gzipped(logOf(1))), iotest.ErrReader(errors.New("broken"))), []string{"-"}},
	} {
		numbers, _, err := readAll(t, c.stdin, c.paths...)
		assert.ErrorContains(t, err, c.want)
		assert.Empty(t, numbers)
	}
}

func TestFilesWithoutRequestsAmongOthers(t *testing.T) {
	files := writeFiles(t, "", logOf(1), `::1 - - `+stamp+` "-" 400 0`+"\n")
	_, stats, err := readAll(t, nil, files...)
	require.NoError(t, err)
	assert.Equal(t, []string{files[0] + " is empty", files[2] + " has no valid HTTP request"}, stats.Warnings)
}

func TestReorderingIsAStableSort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, disorder := range []int{1, 5, 2000} {
		var text strings.Builder
		var seconds []int
		for i := range maxWindow + 5000 {
			seconds = append(seconds, i/10-random.IntN(disorder))
			text.WriteString(lineAt(seconds[i], strconv.Itoa(i)))
		}
		want := upTo(len(seconds))
		slices.SortStableFunc(want, func(a, b int) int { return cmp.Compare(seconds[a], seconds[b]) })
		numbers, stats := readText(t, text.String())
		assert.True(t, slices.Equal(want, numbers), disorder)
		assert.Zero(t, stats.Late)
	}
}

func TestLateLines(t *testing.T) {
	seconds := upTo(maxWindow + 100)
	slices.Reverse(seconds)
	_, stats := readText(t, logOf(seconds...))
	assert.Equal(t, 100, stats.Late)

	_, stats = readText(t, logOf(1e8)+logOf(upTo(maxWindow+100)...))
	assert.Zero(t, stats.Late, "one line from the future must not hold back the rest")
}

func TestMerging(t *testing.T) {
	files := writeFiles(t, lineAt(5, "6")+logOf(8), gzipped(logOf(4, 1, 5)), logOf(0, 7))
	numbers, _, err := readAll(t, strings.NewReader(logOf(2, 3, 9)), append(files, "-")...)
	require.NoError(t, err)
	assert.Equal(t, upTo(10), numbers)
}

func TestManyFilesAreOpenedInTurn(t *testing.T) {
	const count = 1000
	// The first is enough to make the others wait closed.
	texts := []string{strings.Repeat(lineAt(0, "0?"+strings.Repeat("x", maxLineBytes/2)), 2*maxWaitingBytes/maxLineBytes)}
	for _, i := range rand.Perm(count) {
		texts = append(texts, gzipped(logOf(3*i+4, 3*i+2, 3*i)))
	}
	files, err := findFiles(writeFiles(t, texts...), nil)
	require.NoError(t, err)
	m := &merger{files: files}
	defer m.close()
	require.NoError(t, m.start(t.Context()))
	for len(m.next) > 0 {
		_, err := m.appendNext(t.Context(), make([]Request, 0, 10))
		require.NoError(t, err)
		open := slices.DeleteFunc(slices.Clone(files), func(f *logFile) bool { return f.reading == nil })
		require.LessOrEqual(t, len(open), 3)
	}
	assert.Equal(t, Stats{Lines: 3*count + 2*maxWaitingBytes/maxLineBytes}, m.stats())
	assert.Equal(t, totalSize(files), m.read)
}

func TestHeldRequestsDoNotKeepEveryBlock(t *testing.T) {
	const blocks = 3000
	block := logOf(1) + strings.Repeat("x", blockSize) + "\n"
	var readers []io.Reader
	for range blocks {
		readers = append(readers, strings.NewReader(block))
	}
	var memory runtime.MemStats
	_, err := Read(t.Context(), []string{"-"}, io.MultiReader(readers...), nil, func(*Request) {
		if memory.HeapAlloc == 0 {
			runtime.GC()
			runtime.ReadMemStats(&memory)
		}
	})
	require.NoError(t, err)
	assert.Less(t, memory.HeapAlloc, uint64(blocks*blockSize/2))
}

func TestProgress(t *testing.T) {
	texts := []string{logOf(upTo(5000)...), gzipped(logOf(1)), "\n"}
	files, size := writeFiles(t, texts...), int64(len(strings.Join(texts, "")))
	for total, paths := range map[int64][]string{size: files, -1: append(files, "-")} {
		var last int64
		_, err := Read(t.Context(), paths, strings.NewReader(""), func(read, gotTotal int64) {
			assert.Equal(t, total, gotTotal)
			assert.GreaterOrEqual(t, read, last)
			last = read
		}, func(*Request) {})
		require.NoError(t, err)
		assert.Equal(t, size, last)
	}
}

func TestCancelling(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := Read(ctx, []string{"-"}, io.MultiReader(strings.NewReader(logOf(upTo(2*maxWindow)...)), endless("\n")), nil, func(*Request) { cancel() })
	assert.ErrorIs(t, err, context.Canceled)

	ctx, cancel = context.WithCancel(t.Context())
	silent, writer := io.Pipe()
	defer writer.Close()
	go func() {
		fmt.Fprint(writer, logOf(1))
		cancel()
	}()
	_, err = Read(ctx, []string{"-"}, silent, nil, func(*Request) {})
	assert.ErrorIs(t, err, context.Canceled)
}

func FuzzRead(f *testing.F) {
	for _, s := range samples {
		f.Add(s.line + "\r\n" + s.line)
	}
	f.Add(gzipped(logOf(2, 1)))
	f.Add("\xff\xfea\x00\n\x00")
	f.Fuzz(func(t *testing.T, stored string) {
		_, _, _ = readAll(t, strings.NewReader(stored), "-") // most are refused
	})
}

func BenchmarkRead(b *testing.B) {
	const lines = 500_000
	run := func(name string, stored func() string) {
		b.Run(name, func(b *testing.B) {
			files := writeFiles(b, stored())
			b.ReportAllocs()
			for b.Loop() {
				_, err := Read(b.Context(), files, nil, nil, func(*Request) {})
				require.NoError(b, err)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*lines), "ns/line")
		})
	}
	for _, s := range samples {
		run(s.name, func() string { return strings.Repeat(s.line+"\n", lines) })
	}
	combinedLog := func(second func(i int) int) string {
		var text strings.Builder
		for i := range lines {
			text.WriteString(strings.TrimSpace(lineAt(second(i), strconv.Itoa(i))) + combined[len(common):] + "\n")
		}
		return text.String()
	}
	run("combined nearly sorted", func() string { return combinedLog(func(i int) int { return i/20 - rand.IntN(3) }) })
	run("combined reversed", func() string { return combinedLog(func(i int) int { return -i }) })
	run("combined gzip", func() string { return gzipped(combinedLog(func(i int) int { return i / 20 })) })
}
