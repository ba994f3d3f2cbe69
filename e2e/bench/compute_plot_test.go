package bench

import (
	"bytes"
	"fmt"
)

// curve is what one workload got at each cap.
type curve struct {
	peer     bool
	achieved []float64
}

// plotCaps draws achieved against target share, as SVG.
func plotCaps(targets []float64, curves []curve) []byte {
	const ours, theirs = "#0b62d6", "#d9822b"
	x := func(percent float64) float64 { return 60 + 4.4*percent }
	y := func(percent float64) float64 { return 390 - 3.4*percent }
	var svg bytes.Buffer
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	put(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 520 440" width="520" font-family="sans-serif" ` +
		`font-size="13" text-anchor="middle">`)
	put(`<rect width="520" height="440" fill="white"/>`)
	put(`<text x="280" y="26" font-size="15">Achieved against target share (simulated H100)</text>`)
	for at := 0.0; at <= 100; at += 25 {
		put(`<path d="M%g %gV%gM%g %gH%g" stroke="#e3e3e3"/>`, x(at), y(0), y(100), x(0), y(at), x(100))
		put(`<text x="%g" y="408">%g</text><text x="42" y="%g">%[2]g</text>`, x(at), at, y(at)+4)
	}
	put(`<text x="280" y="430">compute limit, %%</text><text transform="translate(18 220) rotate(-90)">busy time, ` +
		`%%</text>`)
	put(`<path d="M%g %gL%g %g" stroke="#777" stroke-dasharray="4"/>`, x(0), y(0), x(100), y(100))
	var workloads, peers int
	for _, peer := range []bool{true, false} {
		for _, c := range curves {
			if c.peer != peer || len(c.achieved) == 0 {
				continue
			}
			colour, points := ours, ""
			if peer {
				colour, peers = theirs, peers+1
			} else {
				workloads++
			}
			for i, achieved := range c.achieved {
				points += fmt.Sprintf("%.1f,%.1f ", x(targets[i]), y(achieved))
				put(`<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`, x(targets[i]), y(achieved), colour)
			}
			put(`<polyline points="%s" fill="none" stroke="%s"/>`, points, colour)
		}
	}
	put(`<text x="495" y="378" text-anchor="end" fill="%s">prorata, %d workloads</text>`, ours, workloads)
	if peers > 0 {
		put(`<text x="495" y="360" text-anchor="end" fill="%s">HAMi-core, the same</text>`, theirs)
	}
	put(`</svg>`)
	return svg.Bytes()
}
