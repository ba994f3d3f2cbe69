//go:build frameworks

package frameworks

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// llama writes a model, and returns the command that decodes some tokens with it. The prompt is long enough for cuBLAS,
// and the tokens after it go through a CUDA graph.
func llama(h rig.Host, tokens int) []string {
	bin, model := filepath.Join(need.Frameworks(h.T), "bin"), filepath.Join(h.Dir, "model.gguf")
	must.Succeed(h.T, exec.Command(filepath.Join(bin, "python"), "-B", "../testdata/frameworks/write_model.py", model))
	return []string{
		filepath.Join(bin, "llama-completion"), "--model", model, "--prompt", strings.Repeat("word ", 12),
		"--predict", fmt.Sprint(tokens), "--ignore-eos", "--no-conversation", "--gpu-layers", "all", "--threads", "1",
	}
}

func checkDecoded(t *testing.T, result must.Result, tokens int) {
	t.Helper()
	must.Contain(t, result.Stderr, "NVIDIA H100", "VMM: yes", "offloaded 3/3 layers to GPU")
	decoded := regexp.MustCompile(fmt.Sprintf(`eval time = .* / +%d runs`, tokens-1))
	if result.Code != 0 || !decoded.MatchString(result.Stderr) {
		t.Errorf("it did not decode %d tokens:\n%s", tokens, result.Stderr)
	}
}

func TestLlamaLoadsAModelAndDecodes(t *testing.T) {
	onEachRoute(t, func(t *testing.T, h rig.Host, launch launcher) {
		checkDecoded(t, succeed(t, launch(llama(h, 16)...)), 16)
	})
}
