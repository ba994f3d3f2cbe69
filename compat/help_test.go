//go:build compat

package compat

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// commandHelp is what `prorata COMMAND --help` tells.
type commandHelp struct {
	// path is the arguments that select the command.
	path    []string
	aliases []string
	flags   []flagHelp
}

type flagHelp struct{ name, shorthand, usage string }

func (c commandHelp) String() string {
	return strings.Join(append([]string{"prorata"}, c.path...), " ")
}

var (
	flagLine         = regexp.MustCompile(`(?m)^  (?:-(\w), |    )--([\w-]+)(?: \S+)?  +(.*)$`)
	continuationLine = regexp.MustCompile(`\n {8,}`)
)

// commands returns the help of the command at a path, and of all below it.
func (b build) commands(t *testing.T, path ...string) []commandHelp {
	t.Helper()
	text := string(output(t, b.command("prorata", append(slices.Clone(path), "--help")...)))
	command := commandHelp{path: path}
	command.aliases = strings.Fields(strings.ReplaceAll(helpSection(text, "Aliases"), ",", " "))
	flags := continuationLine.ReplaceAllString(helpSection(text, "Flags")+"\n"+helpSection(text, "Global Flags"), " ")
	for _, match := range flagLine.FindAllStringSubmatch(flags, -1) {
		command.flags = append(command.flags, flagHelp{name: match[2], shorthand: match[1], usage: match[3]})
	}
	all := []commandHelp{command}
	for _, name := range subcommandNames(text) {
		all = append(all, b.commands(t, append(slices.Clone(path), name)...)...)
	}
	return all
}

// subcommandNames reads the sections after the usage that list commands, whatever groups those are in.
func subcommandNames(help string) (names []string) {
	_, help, _ = strings.Cut(help, "Usage:\n")
	for _, section := range strings.Split(help, "\n\n")[1:] {
		title, body, _ := strings.Cut(section, ":\n")
		if slices.Contains([]string{"Aliases", "Examples", "Flags", "Global Flags"}, title) || title[0] == ' ' {
			continue
		}
		for line := range strings.Lines(body) {
			names = append(names, strings.Fields(line)[0])
		}
	}
	return names
}

func helpSection(help, title string) string {
	_, rest, _ := strings.Cut(help, "\n"+title+":\n")
	section, _, _ := strings.Cut(rest, "\n\n")
	return section
}
