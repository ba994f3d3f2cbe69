package simulate

import "testing"

func TestPlainDigits(t *testing.T) {
	for text, want := range map[string]string{
		"+12":            "12",
		"12.0":           "12",
		"12,0000":        "12",
		"12'000":         "12000",
		"1\u202f234 567": "1234567",
		"1,234,567":      "1234567",
		"1.234,00":       "1234",
		"1,234.0000":     "1234",
		"1.23456E+05":    "123456",
		"1,50e1":         "15",
		"12.000":         "", // twelve, or twelve thousand
		"1,234":          "",
		"1,234,00":       "",
		"1,234.567":      "",
		"1234,567,890":   "",
		"0 123":          "",
		"1 23":           "",
		"1 2345":         "",
		"12.5":           "",
		"1.25E1":         "",
		"1E-1":           "",
		"1E100":          "",
		"-1":             "",
		".0":             "",
		"\xff":           "",
	} {
		if got := plainDigits(text); got != want {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}
