package setup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/install"
)

// packagedPluginDir is the plugin directory of Nomad's own packages.
const packagedPluginDir = "/opt/nomad/data/plugins"

// Undo deletes the files that setup has made in Nomad's directories, unless they have changed since. It warns of any
// other link to this installation's plugin, because Nomad does not start with a broken link in its plugin directory.
func Undo(tree install.Tree, out io.Writer) error {
	say := func(format string, args ...any) { _, _ = fmt.Fprintln(out, escape.Line(fmt.Sprintf(format, args...))) }
	files, err := readRecord(tree)
	if err == nil && len(files) == 0 {
		say("Setup has no record of files that it added to Nomad's directories.")
	}
	// If the user has put another installation's plugin in place of the link, that one still needs the block.
	isReplaced := slices.ContainsFunc(files, func(file createdFile) bool {
		_, statErr := os.Stat(file.Path)
		return file.Target != "" && statErr == nil && !linksToPlugin(tree, file.Path)
	})

	links, removed := usualPluginPaths(), false
	for _, file := range files {
		if file.Target != "" {
			links = append(links, file.Path)
		}
		switch _, statErr := os.Lstat(file.Path); {
		case errors.Is(statErr, fs.ErrNotExist):
		case statErr != nil:
			err = errors.Join(err, statErr)
		case !file.isUnchanged():
			say("Kept %s, which has changed since setup created it.", file.Path)
		case isReplaced && file.Target == "":
			say("Kept %s, because Nomad has another copy of the plugin.", file.Path)
		default:
			if removeErr := os.Remove(file.Path); removeErr != nil {
				err = errors.Join(err, removeErr)
				continue
			}
			removed = true
			say("Removed %s, which \"prorata setup nomad\" created.", file.Path)
		}
	}
	if removed {
		say("Restart Nomad, so that it unloads the plugin and stops offering GPU shares.")
	}
	slices.Sort(links)
	for _, path := range slices.Compact(links) {
		if linksToPlugin(tree, path) {
			say("WARNING: %s links to prorata's plugin. Once prorata is removed, NOMAD WILL NOT START until you "+
				"delete that link: rm %s", path, Quote(path))
		}
	}
	if err == nil && len(files) > 0 {
		return os.Remove(tree.SetupRecord())
	}
	return err
}

// linksToPlugin reports whether path is a link that breaks when the installation is removed.
func linksToPlugin(tree install.Tree, path string) bool {
	entry, err := os.Lstat(path)
	if err != nil || entry.Mode().Type() != fs.ModeSymlink {
		return false
	}
	target, _ := os.Stat(path) // SameFile is false for a missing file
	binary, _ := os.Stat(tree.Program(pluginName))
	return os.SameFile(target, binary)
}

// usualPluginPaths returns where a link made by hand may be: in the plugin directory of Nomad's packages, in that of
// the default configuration, or wherever a running plugin was started from.
func usualPluginPaths() []string {
	paths := []string{filepath.Join(packagedPluginDir, pluginName)}
	if agent, err := readAgentConfig([]string{DefaultNomadConfig}); err == nil && agent.configuredPluginDir() != "" {
		paths = append(paths, filepath.Join(agent.configuredPluginDir(), pluginName))
	}
	commandFiles, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range commandFiles {
		command, _ := os.ReadFile(file) // the process may have exited
		path, _, _ := strings.Cut(string(command), "\x00")
		if filepath.IsAbs(path) && filepath.Base(path) == pluginName {
			paths = append(paths, path)
		}
	}
	return paths
}
