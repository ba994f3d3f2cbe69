package setup

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/install"
)

func TestUndoDeletesOnlyWhatIsStillAsSetupMadeIt(t *testing.T) {
	for name, test := range map[string]struct {
		change            func(link, block string) error
		hasLink, hasBlock bool
		shown             string
	}{
		"nothing has changed": {func(_, _ string) error { return nil }, false, false, "Restart Nomad"},
		"the link is gone":    {func(link, _ string) error { return os.Remove(link) }, false, false, "prorata.hcl"},
		"the block was edited": {
			func(_, block string) error { return os.WriteFile(block, []byte(marker+"# Mine.\n"), 0o600) },
			false, true, "prorata.hcl, which has changed",
		},
		"the link is now a copy": {
			func(link, _ string) error { return errors.Join(os.Remove(link), os.WriteFile(link, nil, 0o600)) },
			true, true, "another copy of the plugin",
		},
		"the link was made again by hand": {
			func(link, _ string) error {
				return errors.Join(os.Remove(link), os.Symlink("../bin/"+pluginName, link))
			},
			true, false, "NOMAD WILL NOT START",
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			tree := install.Tree(dir)
			link, block := filepath.Join(dir, "plugins", pluginName), filepath.Join(dir, "nomad.d", blockFileName)
			binary := tree.Program(pluginName)
			var output strings.Builder
			for _, path := range []string{binary, tree.Unit(), tree.Stub()} {
				err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600))
				if err != nil {
					t.Fatal(err)
				}
			}
			f := newHost()
			f.Tree, f.Plugin.Path, f.BlockFile.Path = tree, link, block
			var plan Plan
			plan.planLink(f)
			plan.planBlock(f)
			err := errors.Join(plan.Apply(t.Context(), f.Options, &output), test.change(link, block))
			output.Reset()
			if err := errors.Join(err, Undo(tree, &output)); err != nil {
				t.Fatal(err)
			}

			exists := map[string]bool{link: test.hasLink, block: test.hasBlock, tree.SetupRecord(): false}
			for path, want := range exists {
				if _, err := os.Lstat(path); (err == nil) != want {
					t.Errorf("whether %s exists: got %v, want %v", path, err == nil, want)
				}
			}
			if !strings.Contains(output.String(), test.shown) {
				t.Errorf("want %q in:\n%s", test.shown, &output)
			}
		})
	}
}
