// Package jobfile reads a job from HCL or JSON. Nomad itself parses the HCL.
package jobfile

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/textfile"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// maxBytes is the size of the largest job file, which is as much of one as Nomad keeps.
const maxBytes = 1 << 20

// Variables are values for a job's HCL variables.
type Variables struct {
	// Pairs are NAME=VALUE. A value that starts with [ or { is HCL, and any other is text.
	Pairs []string
	Files []string
}

var pair = regexp.MustCompile(`(?s)^([A-Za-z_][\w-]*)=(.*)$`)

func (v Variables) text() (string, error) {
	var all strings.Builder
	for _, path := range v.Files {
		text, err := textfile.Read(path, maxBytes)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&all, "%s\n", text)
	}
	for _, text := range v.Pairs {
		match := pair.FindStringSubmatch(text)
		if match == nil {
			return "", fmt.Errorf("the variable %.60q is not NAME=VALUE", text)
		}
		value := match[2]
		if !strings.HasPrefix(value, "[") && !strings.HasPrefix(value, "{") {
			quoted, _ := json.Marshal(value) // HCL has all of JSON's escapes that this writes
			value = strings.NewReplacer("${", "$${", "%{", "%%{").Replace(string(quoted))
		}
		fmt.Fprintf(&all, "%s = %s\n", match[1], value)
	}
	return all.String(), nil
}

// Read returns the job in a file, in a namespace unless it names its own, and its source for Nomad's UI.
func Read(ctx context.Context, client *nomad.Client, namespace, path string, variables Variables) (*jobspec.Job, *nomad.JobSubmission, error) {
	text, err := textfile.Read(path, maxBytes)
	if err != nil {
		return nil, nil, err
	}
	source := &nomad.JobSubmission{Source: string(text), Format: "json"}
	var parsed json.RawMessage
	switch trimmed := bytes.TrimSpace(text); {
	case len(trimmed) == 0:
		return nil, nil, fmt.Errorf("%s: the file is empty", path)
	case trimmed[0] == '{':
		if parsed, err = unwrapJSON(path, text); err != nil {
			return nil, nil, err
		}
	default:
		source.Format = "hcl2"
		if source.Variables, err = variables.text(); err != nil {
			return nil, nil, err
		}
		request := nomad.JobsParseRequest{JobHCL: source.Source, Variables: source.Variables}
		if parsed, err = parseHCL(ctx, client, request); err != nil {
			return nil, nil, fmt.Errorf("%s: have Nomad parse it: %w", path, err)
		}
	}
	if err := jobspec.CheckSize(parsed); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	job, err := jobspec.Parse(parsed)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	if job.Namespace == nil || *job.Namespace == "" {
		job.Namespace = &namespace
	}
	return job, source, nil
}
