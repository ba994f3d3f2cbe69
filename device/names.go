package device

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// IsNamed reports whether a name is the UUID or the label of the device, or of its GPU.
func (d Device) IsNamed(name string) bool {
	name = strings.TrimSpace(name)
	return sameUUID(name, d.UUID) || strings.EqualFold(name, d.Label()) || d.CardIsNamed(name)
}

// CardIsNamed reports whether a name is the UUID or the index of a MIG instance's GPU.
func (d Device) CardIsNamed(name string) bool {
	name = strings.TrimSpace(name)
	return d.MIG != nil && (sameUUID(name, d.MIG.CardUUID) || name == strconv.Itoa(d.Index))
}

// IsModel reports whether every word of a name is a word of the device's model or type. So "a100" and
// "A100 80GB" are an "NVIDIA A100-SXM4-80GB", and "A10" is not.
func (d Device) IsModel(name string) bool {
	words := func(text string) []string {
		return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool {
			return unicode.IsSpace(r) || r == '-' || r == '_'
		})
	}
	known := words(d.Vendor + " " + d.Model + " " + d.Type)
	wanted := words(name)
	isMissing := func(word string) bool { return !slices.Contains(known, word) }
	return len(wanted) > 0 && !slices.ContainsFunc(wanted, isMissing)
}
