package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestEveryCommandHasHelp(t *testing.T) {
	root := rootCommand()
	for _, cmd := range documentedCommands(root) {
		path := cmd.CommandPath()
		if cmd.Parent() == root && !root.ContainsGroup(cmd.GroupID) {
			t.Errorf("%s is in no group", path)
		}
		if cmd.Short == "" || cmd.Long == "" {
			t.Errorf("%s lacks a Short or a Long", path)
		}
		isOwn := func(args []string) bool {
			found, _, _ := root.Find(args)
			return found == cmd || found.Parent() == cmd
		}
		if !slices.ContainsFunc(invocations(cmd.Example), isOwn) {
			t.Errorf("%s has no example of its own", path)
		}
	}
}

func TestExamplesParse(t *testing.T) {
	root := rootCommand()
	for _, cmd := range append(documentedCommands(root), root) {
		for _, args := range invocations(cmd.Example) {
			if err := parse(args); err != nil {
				t.Errorf("the example %q of %s: %v", args, cmd.CommandPath(), err)
			}
		}
	}
}

func TestBadExamplesDoNotParse(t *testing.T) {
	for _, example := range []string{
		"prorata stauts",
		"prorata sim rnu h100:2",
		"prorata status --no-such-flag",
		"prorata explain # no argument",
		"prorata run --memory 4GB -- true",
		"prorata run --shares 1 -- prorata worker --no-such-flag",
	} {
		if !slices.ContainsFunc(invocations(example), func(args []string) bool { return parse(args) != nil }) {
			t.Errorf("%q parses", example)
		}
	}
}

// parse checks a command line's command, flags and arguments, and runs nothing. Flags keep their values, so each call
// needs a new tree.
func parse(args []string) error {
	cmd, rest, err := rootCommand().Find(args)
	if err != nil {
		return err
	}
	if err := cmd.ParseFlags(rest); err != nil {
		return err
	}
	if !cmd.Runnable() {
		return cobra.NoArgs(cmd, cmd.Flags().Args())
	}
	return cmd.ValidateArgs(cmd.Flags().Args())
}

var shellWord = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)

// invocations returns the arguments of each prorata command in some lines of shell, including one that another runs.
func invocations(script string) (all [][]string) {
	for line := range strings.Lines(strings.ReplaceAll(script, "\\\n", " ")) {
		words := shellWord.FindAllString(line, -1)
		endsCommand := func(word string) bool { return strings.ContainsAny(word[:1], "#<>|&") }
		if end := slices.IndexFunc(words, endsCommand); end >= 0 {
			words = words[:end]
		}
		for i := len(words) - 1; i >= 0; i-- {
			words[i] = strings.Trim(words[i], `'"`)
			if words[i] == "prorata" && (i == 0 || slices.Contains([]string{"sudo", "--"}, words[i-1])) {
				all = append(all, words[i+1:])
			}
		}
	}
	return all
}
