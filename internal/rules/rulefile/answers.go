package rulefile

import (
	"github.com/tailscale/hujson"

	"github.com/ratelimiter/ratelimiter/internal/web"
)

// familyNames is in the order of the bits of web.Families.
var familyNames = []string{"standard", "github", "ietf", "tollbooth", "none"}

// style reads a list of families, and of objects that hold the user's own names.
func (v value) style() (style web.Style) {
	elements := v.list()
	if !v.present() {
		style.Families = web.Standard
	}
	var own []value
	for _, element := range elements {
		if _, isObject := element.json.(*hujson.Object); isObject {
			own = append(own, element)
			continue
		}
		switch i := element.choice(familyNames...); {
		case familyNames[i] != "none":
			style.Families |= 1 << i
		case len(elements) > 1:
			element.fail(`headers has "none" beside others; remove one or the other`)
		}
	}
	for i, element := range own {
		f := element.fields("limit", "remaining", "reset")
		if i > 0 || !f("limit").present() && !f("remaining").present() && !f("reset").present() {
			element.fail(`headers takes one object of your own names, as in {"limit": "X-Limit", "remaining": "X-Left", "reset": "X-Reset"}`)
		}
		element.check(style.AddOwn(f("limit").text(), f("remaining").text(), f("reset").text()))
	}
	return style
}

func (v value) origins() (origins web.Origins) {
	for _, element := range v.list() {
		origin, err := web.ParseOrigin(element.text())
		element.check(err)
		origins = append(origins, origin)
	}
	return origins
}
