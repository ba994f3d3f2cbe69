//go:build compat

package compat

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// TestCommandsAndFlags compares every command, alias and flag of `prorata`.
func TestCommandsAndFlags(t *testing.T) {
	after := commandLineSurface(t, current)
	forEachRelease(t, func(t *testing.T, released build) {
		assertKept(t, commandLineSurface(t, released), after)
	})
}

const customType = "custom"

var (
	// printedDefault is a default as pflag adds it to a flag's usage. It adds none for a zero value.
	printedDefault = regexp.MustCompile(`\(default (".*"|\[.*\]|-?\d\S*|true)\)$`)
	// statedDefault is one value that the usage of a flag with a custom parser gives as the default.
	statedDefault = regexp.MustCompile(`\(default (\S+)\)$`)
)

func commandLineSurface(t *testing.T, b build) surface {
	s := surface{}
	for _, command := range b.commands(t) {
		s[command.String()] = "a command"
		for _, alias := range command.aliases {
			s[command.String()+" alias "+alias] = "an alias"
		}
		for _, flag := range command.flags {
			name := command.String() + " --" + flag.name
			s[name] = flagType(b, command, flag)
			if flag.shorthand != "" {
				s[name+" shorthand"] = "-" + flag.shorthand
			}
			pattern := statedDefault
			if s[name] != customType {
				pattern = printedDefault
				s[name+" default"] = "zero"
			}
			match := pattern.FindStringSubmatch(flag.usage)
			if match != nil {
				s[name+" default"] = match[1]
			}
		}
	}
	return s
}

// parseFlag has a command parse one flag and, because of --help, do nothing else. It returns the error, if any.
func parseFlag(b build, command commandHelp, name, value string) string {
	args := append(slices.Clone(command.path), "--"+name+"="+value, "--help")
	text, err := b.command("prorata", args...).CombinedOutput()
	if err == nil {
		return ""
	}
	return err.Error() + ": " + string(text)
}

// flagType tells the type by the error for a malformed value, since the help has a placeholder in its place.
func flagType(b build, command commandHelp, flag flagHelp) string {
	problem := parseFlag(b, command, flag.name, `"`)
	if problem == "" {
		return "string"
	}
	for text, typ := range map[string]string{
		"strconv.ParseBool": "bool", "strconv.ParseInt": "int", "strconv.ParseUint": "uint",
		"strconv.ParseFloat": "float", "time: invalid duration": "duration", "quoted-field": "comma-separated list",
		// The first release prints the parsers' own errors, above. Later ones replace them with these.
		"expected true or false": "bool", "expected a whole number;": "int",
		"expected a number from 0 to 65535": "uint", "expected a duration with a unit": "duration",
	} {
		if strings.Contains(problem, text) {
			return typ
		}
	}
	return customType
}

// TestFlagValues gives each flag that has a custom parser the values that the release accepts, out of some
// samples and the words of the flag's usage.
func TestFlagValues(t *testing.T) {
	samples := []string{"1", "12.5", "50%", "4GiB", "512Mi", "1G", "100TFLOPS", "2026-01-31"}
	word := regexp.MustCompile(`[a-z][a-z-]{2,}`)
	forEachRelease(t, func(t *testing.T, released build) {
		before, after := surface{}, surface{}
		for _, command := range released.commands(t) {
			for _, flag := range command.flags {
				if flagType(released, command, flag) != customType {
					continue
				}
				for _, value := range slices.Concat(samples, word.FindAllString(flag.usage, -1)) {
					if parseFlag(released, command, flag.name, value) == "" {
						name := command.String() + " --" + flag.name + "=" + value
						before[name] = "accepted"
						after[name] = cmp.Or(parseFlag(current, command, flag.name, value), "accepted")
					}
				}
			}
		}
		assertKept(t, before, after)
	})
}
