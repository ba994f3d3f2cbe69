package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// utilization returns the mean of NVML's samples of the whole card, over a span of time.
func (b *bench) utilization(span time.Duration) (float64, error) {
	var sum, count float64
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		text, err := b.output(b.bare("nvidia-smi", "--id="+b.card.CardUUID(), "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"))
		if err != nil {
			return 0, skipped(fmt.Sprintf("it needs nvidia-smi: %v", err))
		}
		percent, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil {
			return 0, skipped(fmt.Sprintf("nvidia-smi gives the utilisation as %.20q", text))
		}
		sum, count = sum+percent, count+1
	}
	return sum / count, nil
}
