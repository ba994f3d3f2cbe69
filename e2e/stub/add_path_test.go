package stub

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// withAddPath returns a command that has libadd_path.so and no variables but these.
func withAddPath(t *testing.T, env []string, command ...string) *exec.Cmd {
	cmd := exec.Command(command[0], command[1:]...)
	// In the sanitized build, the library would otherwise report the programs' own leaks.
	cmd.Env = append([]string{
		"LD_PRELOAD=" + rig.BuiltTree(t).AddPath(), "ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0",
	}, env...)
	return cmd
}

func TestAddPathExtendsEachListOnce(t *testing.T) {
	t.Parallel()
	env, bash := need.Program(t, "env"), need.Program(t, "bash")
	library := rig.BuiltTree(t).AddPath()
	long := strings.Repeat("/long", 20000)
	for _, c := range []struct{ given, want string }{
		{"PATH=/bin", "PATH=/bin"},
		{"PATH=/bin,TF_PATH=/tf", "PATH=/bin:/tf"},
		{"TF_PATH=/tf", "PATH=/tf"},
		{"PATH=/tf:/bin,TF_PATH=/tf", "PATH=/tf:/bin"},
		{"PATH=/tf/:/tfx,TF_PATH=/tf", "PATH=/tf/:/tfx:/tf"},
		{"PATH=,TF_PATH=/tf", "PATH=/tf"},
		{"PATH=/bin,TF_PATH=", "PATH=/bin"},
		{"PATH=/bin:/b,TF_PATH=:/a::/b:/a:", "PATH=/bin:/b:/a"},
		{"PATH=:/bin,TF_PATH=/a b", "PATH=:/bin:/a b"},
		{"PATH=/\xff,TF_PATH=/tf", "PATH=/\xff:/tf"},
		{"PATH=/bin,TF_PATH=" + long, "PATH=/bin:" + long},
		{"PATH=/bin:/b,TF_PREPEND_PATH=/a:/b:/c,TF_PATH=/z", "PATH=/a:/c:/bin:/b:/z"},
		{"TF_PATH=/z,TF_PREPEND_LD_LIBRARY_PATH=/a,TF_LD_LIBRARY_PATH=/b", "PATH=/z,LD_LIBRARY_PATH=/a:/b"},
		{
			"TF_LD_PRELOAD=libm.so.6 libc.so.6,TF_PREPEND_LD_PRELOAD=libdl.so.2",
			"LD_PRELOAD=libdl.so.2:" + library + ":libm.so.6:libc.so.6",
		},
	} {
		// Alone, in a grandchild, and in bash, which keeps the environment in its own way.
		for _, command := range [][]string{
			{env}, {env, env, env}, {bash, "--norc", "-c", "LD_PRELOAD= " + env + `; echo "LD_PRELOAD=$LD_PRELOAD"`},
		} {
			result := must.Run(t, withAddPath(t, strings.Split(c.given, ","), command...))
			for _, want := range strings.Split(c.want, ",") {
				if !slices.Contains(strings.Split(result.Stdout, "\n"), want) || result.Stderr != "" {
					t.Errorf("with %.80q, %q lacks %.80q:\n%.1000s%s",
						c.given, command, want, result.Stdout, result.Stderr)
				}
			}
		}
	}
}

func TestAddPathLogsOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	const line = "prorata: set PATH=/bin:/tf\n"
	for value, want := range map[string]string{"": "", "0": "", "false": "", "OFF": "", "1": line, "debug": line} {
		cmd := withAddPath(t, []string{"PATH=/bin", "TF_PATH=/tf", "TF_ENABLE_LOG=" + value},
			need.Program(t, "env"), "env")
		must.Equal(t, "the log at "+value, must.Run(t, cmd).Stderr, want)
	}
}

func TestAddPathLeavesPrivilegedProgramsAlone(t *testing.T) {
	t.Parallel()
	need.Root(t)
	// The loader ignores LD_PRELOAD for such a program, so this one is linked to the library.
	h := rig.NewHost(t, "").Public()
	program := filepath.Join(h.Dir, "path")
	cc := exec.Command(need.Program(t, "cc"), "-o", program, "-Wl,--no-as-needed", h.Tree.AddPath(), "-x", "c", "-")
	cc.Stdin = strings.NewReader(
		"#include <stdio.h>\n#include <stdlib.h>\nint main(void) { return fputs(getenv(\"PATH\"), stdout) < 0; }")
	must.Succeed(t, cc)
	path := func() string {
		cmd := exec.Command(program)
		cmd.Env = []string{"PATH=/bin", "TF_PREPEND_PATH=/mine"}
		return must.Succeed(t, cmd)
	}
	must.Equal(t, "an ordinary program's path", path(), "/mine:/bin")
	must.NoError(t, os.Chown(program, rig.Nobody, rig.Nobody))
	must.NoError(t, syscall.Chmod(program, 0o4755))
	must.Equal(t, "a set-user-ID program's", path(), "/bin")
}
