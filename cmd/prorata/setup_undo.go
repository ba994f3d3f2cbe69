package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/prorata-gpu/prorata/internal/cli/setup"
	"github.com/prorata-gpu/prorata/internal/install"
)

const setupUndoHelp = `Remove the plugin's link and prorata.hcl, which "prorata setup nomad" added to Nomad's
directories. The packages and the uninstall script run this before they remove prorata,
because Nomad does not start with a broken link in its plugin_dir.

It keeps a file that has changed since setup created it, and warns of a link to the plugin
that setup did not create. It restarts nothing, and keeps the hypervisor's own files.
It needs an installed prorata: setup keeps no record when it runs from a build directory.`

func setupUndoCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "undo",
		Short:   "Remove the files that setup added to Nomad's directories",
		Long:    setupUndoHelp,
		Example: "  sudo prorata setup undo",
		Args:    noArgs,
		RunE: func(*cobra.Command, []string) error {
			tree, err := install.Own()
			if err == nil {
				err = setup.Undo(tree, os.Stdout)
			}
			if errors.Is(err, fs.ErrPermission) {
				return fmt.Errorf("%w; run this command as root", err)
			}
			return err
		},
	}
}
