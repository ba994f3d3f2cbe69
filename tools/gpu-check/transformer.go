package main

// The transformer group: what a share costs a real model. Decoding one token at a time is bound by launches and
// waits for each token, which is the stub's worst case. Training keeps the GPU busy.

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

// windowsPerCase shows the noise: a difference between cases that is smaller than their spread means nothing.
const windowsPerCase = 3

func transformerChecks() (all []check) {
	for _, c := range []struct {
		name, mode string
		run        func(*bench, model) (string, error)
	}{
		{"decoding alone", "decode", measureAlone},
		{"training alone", "train", measureAlone},
		{"decoding beside training", "decode", measureBesideTraining},
		{"training beside training", "train", measureBesideTraining},
	} {
		run := func(b *bench) (string, error) {
			m, err := b.model(c.mode)
			if err != nil {
				return "", err
			}
			return c.run(b, m)
		}
		all = append(all, check{name: "transformer, " + c.name, run: run, timeout: pythonTimeout, measures: true})
	}
	return all
}

// model is a command that decodes or trains, and another that trains beside it.
type model struct {
	mode               string
	command, neighbour []string
	// memoryBytes is that of each one's grant. Two fit on the GPU.
	memoryBytes uint64
	// unit names the rate.
	unit string
}

func (b *bench) model(mode string) (model, error) {
	m := model{mode: mode, memoryBytes: b.gpu.MemoryBytes * 45 / 100, unit: "tokens/s"}
	if err := b.requireFree(2 * m.memoryBytes); err != nil {
		return m, err
	}
	smallest, err := b.script("transformer.py", "decode", 0)
	if err != nil {
		return m, err
	}
	t, err := b.tryScript(smallest)
	if err != nil {
		return m, err
	}
	if t.failure != "" {
		b.useFallback("cuda-load", t)
		settings := map[string]string{"decode": "ns=20000 burst=100", "train": "ns=1000000 burst=20"}
		m.command = b.loadCommand(settings[mode])
		m.neighbour = b.loadCommand(settings["train"])
		m.unit = "launches/s"
		return m, nil
	}
	m.command, err = b.script("transformer.py", mode, m.memoryBytes)
	if err != nil {
		return m, err
	}
	m.neighbour, err = b.script("transformer.py", "train", m.memoryBytes)
	return m, err
}

func (m model) request(qos device.QoS) *api.Request {
	return &api.Request{MemoryBytes: m.memoryBytes, ComputePercent: 50, QoS: qos}
}

// speed is the median window of one load in one case.
type speed struct {
	rate, p99 float64
	// checksum is of the model's first output.
	checksum string
}

func (b *bench) measureSpeeds(label string, loads ...load) ([]speed, error) {
	if err := b.sleep(warmUp); err != nil {
		return nil, err
	}
	windows := make([][]window, len(loads))
	for range windowsPerCase {
		round, err := b.measureDuring(label, func() error { return b.sleep(b.span) }, loads...)
		if err != nil {
			return nil, err
		}
		for i, w := range round {
			windows[i] = append(windows[i], w)
		}
	}
	var speeds []speed
	for i, each := range windows {
		var rates, tails []float64
		for _, w := range each {
			// cuda-load has no tokens, and counts one for each launch.
			rates = append(rates, w.launchRate()*float64(max(w.last.Number("tokens_per_step"), 1)))
			tails = append(tails, w.milliseconds("p99"))
		}
		b.record(fmt.Sprintf("%s: load %d", label, i+1), measurement{"step": "speed", "rates": rates, "p99_ms": tails})
		s := speed{median(rates), median(tails), each[0].last["checksum"]}
		if s.rate == 0 {
			return nil, fmt.Errorf("%s: load %d finished no step in %v; try a longer -span", label, i+1, b.span)
		}
		speeds = append(speeds, s)
	}
	return speeds, nil
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// compare fails if the model computed something else than it did without a grant.
func (s speed) compare(label string, baseline speed) (string, error) {
	if s.checksum != baseline.checksum {
		return "", fmt.Errorf("%s: the model's output has checksum %s, and %s without a grant",
			label, s.checksum, baseline.checksum)
	}
	return fmt.Sprintf("%s: %.0f (%+.1f%%), p99 %.1f ms", label, s.rate, 100*(s.rate/baseline.rate-1), s.p99), nil
}

func measureAlone(b *bench, m model) (string, error) {
	unmanaged, err := b.start(nil, m.command)
	if err != nil {
		return "", err
	}
	baseline, err := b.measureSpeeds("no grant", unmanaged)
	if err := errors.Join(err, b.stop(unmanaged)); err != nil {
		return "", err
	}
	tenant, err := b.start(m.request(device.QoSMedium), m.command)
	if err != nil {
		return "", err
	}
	details := []string{fmt.Sprintf("no grant: %.0f %s, p99 %.1f ms", baseline[0].rate, m.unit, baseline[0].p99)}
	var mismatch error
	for _, c := range []struct {
		label        string
		limitPercent float64
	}{{"grant", 0}, {"metered", meteredOnly}, {"limit 50", 50}} {
		if c.limitPercent > 0 {
			if err := b.setComputeLimit(tenant, c.limitPercent); err != nil {
				return "", err
			}
		}
		speeds, err := b.measureSpeeds(c.label, tenant)
		if err != nil {
			return "", err
		}
		detail, err := speeds[0].compare(c.label, baseline[0])
		details = append(details, detail)
		mismatch = errors.Join(mismatch, err)
	}
	return strings.Join(details, "; "), mismatch
}

// measurePair starts a model and its neighbour together, since each takes long to import its libraries.
func (b *bench) measurePair(label string, m model, own, neighbours *api.Request) ([]speed, error) {
	first, err := b.launch(own, m.command)
	if err != nil {
		return nil, err
	}
	second, err := b.start(neighbours, m.neighbour)
	if err != nil {
		return nil, err
	}
	if _, err := first.Ask(); err != nil {
		return nil, err
	}
	speeds, err := b.measureSpeeds(label, first, second)
	return speeds, errors.Join(err, b.stop(first, second))
}

func measureBesideTraining(b *bench, m model) (string, error) {
	baseline, err := b.measurePair("no grants", m, nil, nil)
	if err != nil {
		return "", err
	}
	details := []string{fmt.Sprintf("no grants: %.0f %s, p99 %.1f ms, neighbour %.0f",
		baseline[0].rate, m.unit, baseline[0].p99, baseline[1].rate)}
	classes := []device.QoS{device.QoSMedium}
	if m.mode == "decode" {
		classes = append(classes, device.QoSHigh)
	}
	var mismatch error
	for _, qos := range classes {
		label := fmt.Sprint("grants, QoS ", qos)
		speeds, err := b.measurePair(label, m, m.request(qos), m.request(device.QoSMedium))
		if err != nil {
			return "", err
		}
		detail, err := speeds[0].compare(label, baseline[0])
		details = append(details, fmt.Sprintf("%s, neighbour %.0f", detail, speeds[1].rate))
		mismatch = errors.Join(mismatch, err)
	}
	return strings.Join(details, "; "), mismatch
}
