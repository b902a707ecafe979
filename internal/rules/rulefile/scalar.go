package rulefile

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/ratelimiter/ratelimiter/internal/tolerance"
)

const maxText = 4096

// text returns a string, number or boolean as it reads, without spaces around it.
func (v scalar) text() string {
	if !v.present() {
		return ""
	}
	if kind := v.json().Kind(); kind == jsontext.KindBeginObject || kind == jsontext.KindBeginArray {
		v.fail("%s must be a single value; remove the brackets", v.field)
		return ""
	}
	text := strings.TrimSpace(unquote(v.json()))
	if text == "" {
		v.fail("%s is empty; fill it in or leave it out", v.field)
	}
	if len(text) > maxText {
		v.fail("%s is longer than %d bytes; shorten it", v.field, maxText)
		return ""
	}
	v.check(checkVisible(text))
	return text
}

// checkVisible refuses text that is not what it looks like, and so would never match.
func checkVisible(text string) error {
	for _, c := range text {
		switch {
		case c == unicode.ReplacementChar:
			return errors.New("a character is unreadable; save the file as UTF-8")
		case !unicode.IsGraphic(c):
			return fmt.Errorf("it holds the invisible character %U; type it again without that", c)
		}
	}
	return nil
}

// choice returns the index of the value among names, or 0 if it is absent.
func (v scalar) choice(names ...string) int {
	i := lookUp(v.text(), names)
	if i < 0 && v.present() {
		v.fail("unknown %s %.40q; use one of %s", v.field, v.text(), strings.Join(names, ", "))
	}
	return max(i, 0)
}

func (v scalar) boolean() bool { return v.choice("false", "true") == 1 }

// count reads a whole number. In a string only digits will do, since "1.000"
// and "1,000" mean different things in different countries.
func (v scalar) count() int {
	if !v.present() {
		return 0
	}
	text := v.text()
	if f, err := strconv.ParseFloat(text, 64); err == nil && v.json().Kind() == jsontext.KindNumber && math.Abs(f) < 1<<53 {
		text = strconv.FormatFloat(f, 'f', -1, 64)
	}
	return v.countIn(text)
}

// countIn reads the part of v that is a whole number.
func (v scalar) countIn(digits string) int {
	n, err := strconv.Atoi(digits)
	if err != nil || n < 0 {
		v.fail("%s must be a whole number from 0 to %d, not %.40q; write it in plain digits", v.field, math.MaxInt, v.text())
		return 0
	}
	return n
}

var rate = regexp.MustCompile(`(?i)^(.*?)\p{Zs}*(?:/|\bper\b)\p{Zs}*(.+)$`)

// limit reads a count, or one with its interval, as in "100/min" or "100 per minute".
func (v scalar) limit() (count int, interval string) {
	if v.json().Kind() == jsontext.KindString {
		if m := rate.FindStringSubmatch(v.text()); m != nil {
			return v.countIn(m[1]), m[2]
		}
	}
	return v.count(), ""
}

func (v scalar) duration() time.Duration {
	if !v.present() {
		return 0
	}
	d, err := parseLength(v.text())
	v.check(err)
	return d
}

func (v scalar) tolerance(otherwise float64) float64 {
	if !v.present() {
		return otherwise
	}
	tolerance, err := tolerance.Parse(v.text())
	if err != nil {
		v.fail("%s %v", v.field, err)
	}
	return tolerance
}
