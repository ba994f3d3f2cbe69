//go:build frameworks

package frameworks

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// The prompt is long enough for cuBLAS, and the tokens after it go through a CUDA graph.
func TestLlamaLoadsAModelAndDecodes(t *testing.T) {
	onEachRoute(t, func(t *testing.T, h rig.Host, launch launcher) {
		bin, model := filepath.Join(need.Frameworks(t), "bin"), filepath.Join(h.Dir, "model.gguf")
		must.Succeed(t, exec.Command(filepath.Join(bin, "python"), "-B", "../testdata/frameworks/write_model.py",
			model))
		result := succeed(t, launch(filepath.Join(bin, "llama-completion"), "--model", model,
			"--prompt", strings.Repeat("word ", 12), "--predict", "16", "--ignore-eos", "--no-conversation",
			"--gpu-layers", "all", "--threads", "1"))
		must.Contain(t, result.Stderr, "NVIDIA H100", "VMM: yes", "offloaded 3/3 layers to GPU")
		if !regexp.MustCompile(`eval time = .* / +15 runs`).MatchString(result.Stderr) {
			t.Errorf("it did not decode 16 tokens:\n%s", result.Stderr)
		}
	})
}
