package swap

import (
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/need"
)

func TestMain(m *testing.M) { need.Main(m) }
