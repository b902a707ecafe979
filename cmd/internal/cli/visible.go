package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/rivo/uniseg"
)

const ellipsis = "..."

// Visible makes text safe to show, in at most width columns. What a terminal or a browser would obey
// or hide becomes an escape. Long text loses its middle, since keys often differ only at the end.
func Visible(width int, text string) string {
	var pieces []string // one for each character, so that no escape is cut in two
	total := 0
	for text != "" {
		char, size := utf8.DecodeRuneInString(text)
		piece := text[:size]
		if char == utf8.RuneError || !unicode.IsPrint(char) ||
			unicode.In(char, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector) {
			piece = strings.Trim(strconv.QuoteToASCII(piece), `"`)
		}
		pieces = append(pieces, piece)
		text = text[size:]
		total += columns(piece)
	}
	if total <= width {
		return strings.Join(pieces, "")
	}
	width -= len(ellipsis)
	start := strings.Join(firstThatFit(pieces, width-width/3), "")
	slices.Reverse(pieces)
	end := firstThatFit(pieces, width/3)
	slices.Reverse(end)
	return start + ellipsis + strings.Join(end, "")
}

// columns counts an accent as a column too, or else a key could hold any number of them.
func columns(piece string) int { return max(uniseg.StringWidth(piece), 1) }

func firstThatFit(pieces []string, width int) []string {
	for i, piece := range pieces {
		width -= columns(piece)
		if width < 0 {
			return pieces[:i]
		}
	}
	return pieces
}

// VisibleJSON escapes what encoding/json leaves, such as DEL, the C1 controls and changes of direction.
func VisibleJSON(text []byte) string {
	var out strings.Builder
	for _, r := range string(text) {
		if r == '\n' || strconv.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// Printable is [Visible] for text of any width.
func Printable(text string) string { return Visible(math.MaxInt, text) }

// WriteJSON writes a value as indented JSON that is safe on a terminal too.
func WriteJSON[T any](w io.Writer, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err == nil {
		_, err = fmt.Fprintln(w, VisibleJSON(text))
	}
	return err
}

// ShellJSON returns a value as JSON that is one word for a POSIX shell.
func ShellJSON[T any](value T) (string, error) {
	text, err := json.Marshal(value)
	return "'" + strings.ReplaceAll(VisibleJSON(text), "'", `'\''`) + "'", err
}
