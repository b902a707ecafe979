package accesslog

import (
	"strings"

	"github.com/tidwall/gjson"
)

// jsonObject returns a value with no members unless line is a whole object.
// Left to itself, gjson would read what there is of one that was cut short.
func jsonObject(line string) gjson.Result {
	if !strings.HasPrefix(line, "{") || !gjson.Valid(line) {
		return gjson.Result{}
	}
	return gjson.Parse(line)
}

// jsonStrings returns a member that is a string or a list of them.
func jsonStrings(object, name string) (values []string) {
	for _, value := range gjson.Get(object, gjson.Escape(name)).Array() {
		values = append(values, value.Str)
	}
	return values
}
