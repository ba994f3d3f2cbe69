package setup

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/mitchellh/go-wordwrap"

	"github.com/prorata-gpu/prorata/internal/base/escape"
)

const (
	textWidth = 100
	// commandIndent marks the lines that are meant to be pasted. Nothing else is indented so far.
	commandIndent = "    "
)

// String describes the plan.
func (p Plan) String() string {
	var text strings.Builder
	if len(p.Steps) > 0 {
		if len(p.Problems) > 0 {
			text.WriteString("Once the problems below are fixed, setup will make these changes:\n\n")
		} else {
			text.WriteString("Setup will make these changes:\n\n")
		}
		for _, step := range p.Steps {
			fmt.Fprintf(&text, "* %s\n", escape.Line(step.Summary))
			if step.Action == Write && !step.Secret {
				text.WriteString(indent(step.Text, "  | "))
			}
		}
		text.WriteString("\n")
	} else if len(p.Problems) == 0 {
		text.WriteString("There is nothing for setup to change.\n\n")
	}
	writeAdvice(&text, "Note: ", p.Notes)
	if len(p.Problems) == 0 {
		writeAdvice(&text, "Left for you to do: ", p.Manual)
	}
	writeAdvice(&text, "Problem: ", p.Problems)
	return text.String()
}

func writeAdvice(text *strings.Builder, label string, list []Advice) {
	for _, advice := range list {
		text.WriteString(wordwrap.WrapString(label+escape.Line(advice.Text), textWidth) + "\n\n")
		if len(advice.Commands) > 0 {
			text.WriteString(indent(strings.Join(advice.Commands, "\n"), commandIndent) + "\n")
		}
		writeAdvice(text, "", advice.Next)
	}
}

func indent(text, prefix string) string {
	lines := escape.Lines(strings.TrimSuffix(text, "\n"))
	return prefix + strings.ReplaceAll(lines, "\n", "\n"+prefix) + "\n"
}

// sentence starts a message with a capital letter.
func sentence(message string) string {
	return strings.ToUpper(message[:min(1, len(message))]) + message[min(1, len(message)):]
}

var plainWord = regexp.MustCompile(`^[\w@%+:,./-][\w@%+=:,./-]*$`)

// Quote returns a word as a POSIX shell needs it.
func Quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
