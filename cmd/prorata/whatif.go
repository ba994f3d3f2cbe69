package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/prorata-gpu/prorata/internal/base/yamlfile"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/scheduler/tor"
)

// whatIf answers the top-of-rack placement question in a file. It succeeds even if the answer is a refusal.
func whatIf(path string, asJSON bool) error {
	question, err := readQuestion(path)
	if err != nil {
		return err
	}
	plan, err := question.Answer()
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if asJSON {
		return report.JSON(os.Stdout, plan)
	}
	var page report.Page
	page.Row(fmt.Sprintf("%s: %s", plan.Outcome, plan.Reason))
	if len(plan.Servers) > 0 {
		page.Row()
		page.Row("RANK", "SERVER")
	}
	for rank, server := range plan.Servers {
		page.Row(rank, server)
	}
	return page.Write(os.Stdout)
}

func readQuestion(path string) (question tor.Question, err error) {
	text, err := yamlfile.ReadText(path)
	if err != nil {
		return question, explainFileError(err, "the JSON file", "--what-if")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	at := func(offset int64) string {
		return fmt.Sprint(path, ":", 1+bytes.Count(text[:min(offset, int64(len(text)))], []byte("\n")))
	}
	err = decoder.Decode(&question)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return question, fmt.Errorf("%s: not valid JSON: %w", at(syntax.Offset), err)
	}
	if typeErr, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return question, fmt.Errorf("%s: %q cannot be a JSON %s; see docs/reference/gangs.md for the format",
			at(typeErr.Offset), typeErr.Field, typeErr.Value)
	}
	switch {
	case errors.Is(err, io.EOF):
		return question, fmt.Errorf("%s: the file is empty", path)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return question, fmt.Errorf("%s: the file ends in the middle of its JSON", path)
	case err != nil:
		return question, fmt.Errorf("%s: %w", path, err)
	case len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0:
		return question, fmt.Errorf("%s: unexpected text after the JSON object; remove it",
			at(decoder.InputOffset()))
	}
	return question, nil
}
