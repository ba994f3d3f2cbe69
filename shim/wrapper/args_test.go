package wrapper

import (
	"fmt"
	"strings"
	"testing"
)

func TestCommandLinesAreReadAsRuncReadsThem(t *testing.T) {
	for args, want := range map[string]string{
		"":          "  map[]",
		"--version": "  map[]",
		"--root create --log /l --systemd-cgroup create --bundle /b --pid-file run a": "" +
			"create a map[bundle:/b pid-file:run]",
		"--log-format=json run -d -b=/b a":    "run a map[b:/b d:]",
		"create a -bundle /b":                 "create a map[bundle:/b]",
		"exec -e A=1 --process /p a ls -p /q": "exec a map[e:A=1 process:/p]",
		"exec a sh --prorata-next x":          "exec a map[]",
		"run --bundle":                        "run  map[bundle:]",
	} {
		line, err := parse(strings.Fields("--prorata-next crun --prorata-socket=/s " + args))
		id, options := line.operands()
		if got := fmt.Sprint(line.command, " ", id, " ", options); err != nil || got != want {
			t.Errorf("%q gives %q (%v), want %q", args, got, err, want)
		}
		passed := strings.Join(line.args(), " ")
		if passed != args || line.wrapperOptions[nextOption] != "crun" || line.wrapperOptions[socketOption] != "/s" {
			t.Errorf("%q is passed on as %q, with %v", args, passed, line.wrapperOptions)
		}
	}
	for _, args := range []string{"--prorata-nxt=crun run a", "--prorata-next"} {
		if _, err := parse(strings.Fields(args)); err == nil {
			t.Errorf("%q is accepted", args)
		}
	}
}
