package manual_test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/prorata-gpu/prorata/internal/manual"
)

var repository = os.DirFS("../..")

// readFiles returns the text of the repository's files with these extensions, by path.
func readFiles(t *testing.T, extensions ...string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", ".tools", "build"}, name):
			return fs.SkipDir
		case !entry.Type().IsRegular() || !slices.Contains(extensions, path.Ext(name)):
			return nil
		}
		text, err := fs.ReadFile(repository, name)
		files[name] = string(text)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// resolve returns the file that a relative link on a page leads to, or an error if the link is broken.
func resolve(files fs.FS, page, link string) (string, error) {
	target, anchor, hasAnchor := strings.Cut(link, "#")
	if target == "" {
		target = path.Base(page)
	}
	target = path.Join(path.Dir(page), target)
	if !hasAnchor {
		_, err := fs.Stat(files, target)
		return target, err
	}
	source, err := fs.ReadFile(files, target)
	if err == nil && !slices.Contains(manual.Parse(source).Anchors, anchor) {
		err = fmt.Errorf("%s has no heading #%s", target, anchor)
	}
	return target, err
}

func TestBrokenLinksAreFound(t *testing.T) {
	files := fstest.MapFS{"docs/a.md": {Data: []byte("# Top")}, "docs/tasks/b.md": {Data: []byte("# Own")}}
	for link, works := range map[string]bool{
		"../a.md": true, "../a.md#top": true, "#own": true, "..": true,
		"a.md": false, "../a.md#own": false, "#top": false, "../../../a.md": false,
	} {
		if _, err := resolve(files, "docs/tasks/b.md", link); (err == nil) != works {
			t.Errorf("%s: got %v, want it to work: %t", link, err, works)
		}
	}
}

func TestLinksWorkAndTheREADMEListsEveryPage(t *testing.T) {
	pages := readFiles(t, ".md")
	listed := map[string]bool{"README.md": true}
	for name, source := range pages {
		for _, link := range manual.Parse([]byte(source)).Links {
			if strings.HasPrefix(link, "https://") {
				continue
			}
			target, err := resolve(repository, name, link)
			if err != nil {
				t.Errorf("%s links to %s: %v", name, link, err)
			}
			listed[target] = listed[target] || name == "README.md"
		}
	}
	for name := range pages {
		if !listed[name] {
			t.Errorf("README.md does not link to %s", name)
		}
	}
}

func TestPagesThatTheCodeNamesExist(t *testing.T) {
	mention, count := regexp.MustCompile(`\bdocs/[\w/-]+\.md(#[\w-]+)?`), 0
	for name, text := range readFiles(t, ".go", ".c", ".h", ".js", ".html", ".hcl", ".yaml", ".yml", ".toml", ".mk") {
		if path.Dir(name) == "internal/manual" {
			continue
		}
		for _, link := range mention.FindAllString(text, -1) {
			count++
			if _, err := resolve(repository, "README.md", link); err != nil {
				t.Errorf("%s names %s: %v", name, link, err)
			}
		}
	}
	if count == 0 {
		t.Error("no file names a page, so the search is broken")
	}
}
