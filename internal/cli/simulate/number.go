package simulate

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// decimalMarks also separate thousands, in the locales that use the other one for decimals.
	decimalMarks = ".,"
	// groupMarks only ever separate thousands.
	groupMarks = " '’\u00a0\u202f"
)

// ambiguousNumber has one mark, which may be for thousands or for decimals.
var ambiguousNumber = regexp.MustCompile(`^[1-9]\d{0,2}[.,]\d{3}$`)

// plainDigits removes a spreadsheet's locale formatting from a whole number. It returns "" if the text is ambiguous.
func plainDigits(text string) string {
	if at := strings.IndexAny(text, "eE"); at >= 0 {
		return expandExponent(text[:at], text[at+1:])
	}
	whole, decimalMark := cutZeroFraction(text)
	if digits := strings.TrimPrefix(whole, "+"); isDigits(digits) {
		return digits
	}
	return ungroup(whole, decimalMark)
}

// cutZeroFraction removes a fraction such as ".00", and returns its mark or 0. Three zeros could be thousands.
func cutZeroFraction(text string) (whole string, mark rune) {
	rest := strings.TrimRight(text, "0")
	zeros := len(text) - len(rest)
	mark, size := utf8.DecodeLastRuneInString(rest)
	if zeros == 0 || zeros == 3 || !strings.ContainsRune(decimalMarks, mark) {
		return text, 0
	}
	return rest[:len(rest)-size], mark
}

// ungroup returns the digits of a number such as "1,234,567", from which a fraction with decimalMark has been cut.
func ungroup(text string, decimalMark rune) string {
	rest := strings.TrimLeft(text, "0123456789")
	digits := text[:len(text)-len(rest)]
	if len(digits) == 0 || len(digits) > 3 || digits[0] == '0' {
		return ""
	}
	first, _ := utf8.DecodeRuneInString(rest)
	marks := groupMarks
	if strings.ContainsRune(decimalMarks, first) {
		if first == decimalMark || (decimalMark == 0 && len(rest) == len(",000")) {
			return ""
		}
		marks = rest[:1]
	}
	for rest != "" {
		mark, size := utf8.DecodeRuneInString(rest)
		end := size + 3
		if !strings.ContainsRune(marks, mark) || end > len(rest) || !isDigits(rest[size:end]) {
			return ""
		}
		digits += rest[size:end]
		rest = rest[end:]
	}
	return digits
}

// expandExponent returns the digits of a number such as "1.2E+05".
func expandExponent(mantissa, exponent string) string {
	units, fraction, hasFraction := strings.Cut(strings.Replace(mantissa, ",", ".", 1), ".")
	exponent = strings.TrimPrefix(exponent, "+")
	if len(units) != 1 || !isDigits(units) || (hasFraction && !isDigits(fraction)) || len(exponent) > 2 {
		return ""
	}
	fraction = strings.TrimRight(fraction, "0")
	shift, err := strconv.ParseUint(exponent, 10, 8)
	if err != nil || int(shift) < len(fraction) {
		return ""
	}
	return units + fraction + strings.Repeat("0", int(shift)-len(fraction))
}

func isDigits(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r < '0' || r > '9' })
}
