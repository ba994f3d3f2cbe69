package wrapper

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	f.Add("--root /r --prorata-next=crun --log=/l create --bundle /b id")
	f.Add("-debug --prorata-socket /s exec -e A=1 id sh --prorata-next")
	f.Add("--log")
	f.Fuzz(func(t *testing.T, text string) {
		args := strings.Split(text, " ")
		line, err := parse(args)
		if err != nil {
			return
		}
		passed := line.args()
		if len(line.wrapperOptions) == 0 && line.command != "" && !slices.Equal(passed, args) {
			t.Fatalf("the runtime gets %q", passed)
		}
		again, err := parse(passed)
		line.wrapperOptions = map[string]string{}
		if err != nil || line.command != "" && !reflect.DeepEqual(again, line) {
			t.Fatalf("the runtime gets %+v (%v), want %+v", again, err, line)
		}
		if id, _ := line.operands(); id != "" && !slices.Contains(line.rest, id) {
			t.Fatalf("the id is %q", id)
		}
		if root := line.globalValue("root"); !strings.Contains(text, root) {
			t.Fatalf("the root is %q", root)
		}
	})
}
