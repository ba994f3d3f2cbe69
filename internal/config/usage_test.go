package config_test

import (
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/internal/config"
)

func TestRetentionDaysLoads(t *testing.T) {
	c, err := config.Load(write(t, "usage: {retentionDays: 92}"))
	if err != nil || c.Usage.Retention() != 92*24*time.Hour {
		t.Fatalf("got %v, %v", c.Usage.Retention(), err)
	}
}
