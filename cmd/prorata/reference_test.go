package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The generator lives in a test so that it is not linked into the binary. `make docs` runs it with -update.
var updateReference = flag.Bool("update", false, "rewrite the CLI reference")

const referencePath = "../../docs/reference/cli.md"

func TestReferenceIsCurrent(t *testing.T) {
	want := reference(rootCommand())
	if *updateReference {
		if err := os.WriteFile(referencePath, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(referencePath)
	if err != nil {
		t.Fatal(err)
	}
	if string(got) != want {
		t.Error(`docs/reference/cli.md does not match the commands' help; run "make docs"`)
	}
}

func TestReferenceIgnoresTheEnvironment(t *testing.T) {
	before := reference(rootCommand())
	// The help names each variable that a command reads.
	for _, match := range regexp.MustCompile(`\$([A-Z_]+)`).FindAllStringSubmatch(before, -1) {
		t.Setenv(match[1], "value-of-"+match[1])
	}
	if after := reference(rootCommand()); after != before {
		leaked := regexp.MustCompile(`value-of-\w+`).FindString(after)
		t.Errorf("a flag's default comes from the environment: %s", leaked)
	}
}

func TestMarkdown(t *testing.T) {
	for _, c := range []struct{ help, want string }{
		{`Run "prorata status" or --json.`, "Run `prorata status` or `--json`."},
		{"Set $NOMAD_ADDR or TF_ENABLE_LOG=1.", "Set `$NOMAD_ADDR` or `TF_ENABLE_LOG=1`."},
		{"In /run/prorata/control.sock. Or and/or.", "In `/run/prorata/control.sock`. Or and/or."},
		{"See docs/tasks/gangs.md.", "See [docs/tasks/gangs.md](../tasks/gangs.md)."},
		{"A top-of-rack <b> *", `A top-of-rack \<b> \*`},
		{"Codes:\n  0  --ok\n  1  bad\n\nEnd.", "Codes:\n\n```text\n0  --ok\n1  bad\n```\n\nEnd."},
	} {
		if got := markdown(c.help); got != c.want {
			t.Errorf("%q became %q, want %q", c.help, got, c.want)
		}
	}
}

// reference returns the page: a table of contents by group, and a section for each command.
func reference(root *cobra.Command) string {
	blocks := []string{
		"# CLI reference",
		"<!-- Generated from the help in cmd/prorata by `make docs`. Do not edit. -->",
		markdown(root.Long),
		"Every command takes `--help`, and `prorata --version` prints the version.\n" +
			"[Conventions](conventions.md) describes how to write sizes, and how names appear in output.",
	}
	var sections []string
	for _, group := range root.Groups() {
		title := strings.TrimSuffix(group.Title, ":")
		contents := []string{"| " + title + " | |", "| --- | --- |"}
		sections = append(sections, "## "+title)
		for _, cmd := range documentedCommands(root) {
			if topLevel(cmd).GroupID == group.ID {
				path := cmd.CommandPath()
				anchor := strings.ReplaceAll(path, " ", "-")
				contents = append(contents, fmt.Sprintf("| [`%s`](#%s) | %s |", path, anchor, cell(cmd.Short)))
				sections = append(sections, commandSection(cmd)...)
			}
		}
		blocks = append(blocks, strings.Join(contents, "\n"))
	}
	return strings.Join(append(blocks, sections...), "\n\n") + "\n"
}

// documentedCommands returns every command below a parent, except cobra's own subcommand for each shell.
func documentedCommands(parent *cobra.Command) (all []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		all = append(all, cmd)
		if cmd.Name() != "completion" {
			all = append(all, documentedCommands(cmd)...)
		}
	}
	return all
}

func topLevel(cmd *cobra.Command) *cobra.Command {
	for cmd.Parent() != cmd.Root() {
		cmd = cmd.Parent()
	}
	return cmd
}

func commandSection(cmd *cobra.Command) []string {
	flags := flagRows(cmd)
	var usage, subcommands []string
	for _, sub := range cmd.Commands() {
		subcommands = append(subcommands, sub.Name())
	}
	if len(subcommands) == 0 || len(flags) > 0 { // otherwise the command alone only prints its help
		usage = append(usage, cmd.UseLine())
	}
	if len(subcommands) > 0 {
		usage = append(usage, cmd.CommandPath()+" "+strings.Join(subcommands, "|"))
	}
	blocks := []string{
		"### " + cmd.CommandPath(),
		codeBlock("text", strings.Join(usage, "\n")),
		markdown(cmd.Long),
		"Examples:",
		codeBlock("sh", cmd.Example),
	}
	if len(flags) > 0 {
		blocks = append(blocks, "| Flag | Default | Description |\n| --- | --- | --- |\n"+strings.Join(flags, "\n"))
	}
	return blocks
}

// statedDefault ends the usage of a flag whose default pflag does not know.
var statedDefault = regexp.MustCompile(` \(default (.*)\)$`)

func flagRows(cmd *cobra.Command) (rows []string) {
	addRow := func(flag *pflag.Flag) {
		placeholder, usage := pflag.UnquoteUsage(flag)
		usage = strings.ReplaceAll(usage, "\n", " ")
		name := strings.TrimSpace("--" + flag.Name + " " + placeholder)
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		value := defaultValue(flag)
		if stated := statedDefault.FindStringSubmatch(usage); stated != nil {
			value = cell(stated[1])
			usage = strings.TrimSuffix(usage, stated[0])
		}
		rows = append(rows, fmt.Sprintf("| `%s` | %s | %s |", name, value, cell(usage)))
	}
	cmd.LocalFlags().VisitAll(addRow)
	cmd.InheritedFlags().VisitAll(addRow)
	return rows
}

// defaultValue is empty for a zero value, as in pflag's own help.
func defaultValue(flag *pflag.Flag) string {
	value := strings.Trim(flag.DefValue, "[]")
	isZero := value == "0" || value == "0s" || value == "false"
	if value == "" || isZero && flag.Value.Type() != "string" {
		return ""
	}
	return "`" + value + "`"
}

var (
	indentedLines = regexp.MustCompile(`(?m)(^  .*\n?)+`)
	// inlineMarkup matches a quoted command, a page of the manual, a word that is code, or a character to escape.
	inlineMarkup = regexp.MustCompile(`"[^"]+"|docs/[\w/-]+\.md|[<*\\]|` +
		`\B--[a-z][\w-]*(=\w+)?|\$\w+|\b[A-Z]+_[A-Z_]+(=\w+)?|\w+://[\w/:.]*\w|\B/\w[\w/-]*(\.\w+)*`)
)

// markdown converts help, in which indented lines are preformatted and all else is prose.
func markdown(help string) string {
	var blocks []string
	preformatted := indentedLines.FindAllString(help, -1)
	for i, prose := range indentedLines.Split(help, -1) {
		prose = strings.TrimSpace(prose)
		if prose != "" {
			blocks = append(blocks, inline(prose))
		}
		if i < len(preformatted) {
			blocks = append(blocks, codeBlock("text", preformatted[i]))
		}
	}
	return strings.Join(blocks, "\n\n")
}

func inline(text string) string {
	return inlineMarkup.ReplaceAllStringFunc(text, func(match string) string {
		if page, ok := strings.CutPrefix(match, "docs/"); ok {
			return fmt.Sprintf("[%s](../%s)", match, page)
		}
		if len(match) == 1 {
			return `\` + match
		}
		return "`" + strings.Trim(match, `"`) + "`"
	})
}

func cell(text string) string { return strings.ReplaceAll(inline(text), "|", `\|`) }

func codeBlock(language, text string) string {
	unindented := strings.ReplaceAll("\n"+strings.TrimRight(text, "\n"), "\n  ", "\n")
	return "```" + language + unindented + "\n```"
}
