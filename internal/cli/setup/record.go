package setup

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/prorata-gpu/prorata/internal/base/fsutil"
	"github.com/prorata-gpu/prorata/internal/install"
)

// createdFile is a file that setup has made in one of Nomad's directories: a link to Target, or a file with Text.
type createdFile struct {
	Path   string `json:"path"`
	Target string `json:"target,omitempty"`
	Text   string `json:"text,omitempty"`
}

// isUnchanged reports whether the file is still as setup made it.
func (c createdFile) isUnchanged() bool {
	if c.Target != "" {
		target, _ := os.Readlink(c.Path)
		return target == c.Target
	}
	file, err := readFile(c.Path)
	return err == nil && file.Exists && !file.IsLink && file.Text == c.Text
}

func readRecord(tree install.Tree) (files []createdFile, err error) {
	text, err := os.ReadFile(tree.SetupRecord())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &files); err != nil {
		return nil, fmt.Errorf("cannot parse %s: %w", tree.SetupRecord(), err)
	}
	return files, nil
}

// record notes the file that a step is about to make, for [Undo]. A build is never uninstalled, and so has no record.
func record(tree install.Tree, step Step) error {
	if !tree.IsInstalled() {
		return nil
	}
	files, err := readRecord(tree)
	if err != nil {
		return err
	}
	file := createdFile{Path: step.Path, Text: step.Text}
	if step.Action == Link {
		file = createdFile{Path: step.Path, Target: step.Text}
	}
	files = slices.DeleteFunc(files, func(earlier createdFile) bool { return earlier.Path == file.Path })
	text, err := json.MarshalIndent(append(files, file), "", "  ")
	if err != nil {
		return err
	}
	return fsutil.Write(tree.SetupRecord(), append(text, '\n'), 0o644)
}
