package manual_test

import (
	"reflect"
	"testing"

	"github.com/prorata-gpu/prorata/internal/manual"
)

func TestParse(t *testing.T) {
	const source = "# Nomad's `exec` driver\n\n" +
		"## 1. Set up\n\n| A |\n| --- |\n| [cell](a.md#b) |\n\n" +
		"- Run:\n\n  ```sh\n  # not a heading\n  echo '[not](a-link)'\n  ```\n\n" +
		"### Limits\n\n![picture](p.png)\n\n## Limits\n"
	want := manual.Page{
		Anchors: []string{"nomads-exec-driver", "1-set-up", "limits", "limits-1"},
		Links:   []string{"a.md#b", "p.png"},
		Blocks: []manual.Block{{
			Section: "1. Set up", Language: "sh", Text: "# not a heading\necho '[not](a-link)'\n",
		}},
	}
	if got := manual.Parse([]byte(source)); !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
