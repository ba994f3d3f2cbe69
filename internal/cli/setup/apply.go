package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/base/fsutil"
)

// Apply carries out the steps in order, reports each to progress, and stops at the first that fails.
func (p Plan) Apply(ctx context.Context, o Options, progress io.Writer) error {
	for i, step := range p.Steps {
		_, _ = fmt.Fprintf(progress, "[%d/%d] %s\n", i+1, len(p.Steps), escape.Line(step.Summary))
		// The record comes first, so that an interruption cannot leave a link that a removal does not know of.
		if step.ForNomad {
			if err := record(o.Tree, step); err != nil {
				_, _ = fmt.Fprintln(progress, escape.Line(fmt.Sprintf(
					"Warning: delete %s yourself if you remove prorata, because it cannot be recorded: %v",
					step.Path, err)))
			}
		}
		if err := p.apply(ctx, o, step); errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("step %d failed: %w; run setup as root", i+1, err)
		} else if err != nil {
			return fmt.Errorf("step %d failed: %w\nFix that, and run setup again to do the remaining steps", i+1, err)
		}
	}
	return nil
}

func (p Plan) apply(ctx context.Context, o Options, step Step) error {
	switch step.Action {
	case Reload:
		return reloadHypervisor(ctx, o, p.Access)
	case Systemctl:
		_, err := systemctl(ctx, step.Args...)
		return err
	}
	if err := fsutil.MkdirAll(filepath.Dir(step.Path), 0o755); err != nil {
		return err
	}
	switch {
	case step.Action == Link:
		return os.Symlink(step.Text, step.Path)
	case step.Secret:
		return fsutil.Write(step.Path, []byte(step.Text), 0o600)
	}
	return fsutil.Write(step.Path, []byte(step.Text), 0o644)
}
