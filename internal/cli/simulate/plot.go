package simulate

import (
	"fmt"
	"html"
	"io"
	"math"
	"strings"
)

// The picture's size, and the edges of its chart.
const (
	plotWidth, plotHeight = 900, 480
	chartLeft, chartRight = 70, 650
	chartTop, chartBottom = 50, 420
)

// axis maps a range of percentages onto a range of pixels.
type axis struct {
	low, high, tick float64
	from, to        float64
}

// newAxis widens a range to round numbers.
func newAxis(low, high, from, to float64) axis {
	span := max(high-low, 1)
	tick := math.Pow(10, math.Floor(math.Log10(span/8)))
	for _, factor := range []float64{2, 2.5, 2} {
		if span/tick > 8 {
			tick *= factor
		}
	}
	return axis{math.Floor(low/tick) * tick, math.Ceil((low+span)/tick-1e-9) * tick, tick, from, to}
}

func (a axis) pixel(value float64) float64 {
	return a.from + (value-a.low)/(a.high-a.low)*(a.to-a.from)
}

func (a axis) ticks() (values []float64) {
	for i := range int(math.Round((a.high-a.low)/a.tick)) + 1 {
		values = append(values, a.low+float64(i)*a.tick)
	}
	return values
}

// window returns the first point worth plotting, and the range of the curves from there. All strategies have the same
// curve until the first job is rejected, and plotting that part would leave too little room to tell them apart.
func (c Comparison) window() (first int, low, high float64) {
	var peak float64
	for _, allocated := range c.Results[0].Curve {
		peak = max(peak, allocated)
	}
	for first+1 < len(c.Results[0].Curve) && c.Results[0].Curve[first+1] < 0.8*peak {
		first++
	}
	low = math.Inf(1)
	for _, r := range c.Results {
		for _, allocated := range r.Curve[first:] {
			low = min(low, allocated)
			high = max(high, allocated)
		}
	}
	return first, low, high
}

// WritePlot draws each strategy's allocated percentage against the arrived percentage, as SVG.
func (c Comparison) WritePlot(w io.Writer) error {
	// Okabe and Ito's colours, which people who are colour-blind can tell apart.
	colours := []string{"#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#000000"}
	first, low, high := c.window()
	x := newAxis(float64(first)*c.Step, float64(len(c.Results[0].Curve)-1)*c.Step, chartLeft, chartRight)
	y := newAxis(low, high, chartBottom, chartTop)

	var svg strings.Builder
	text := func(x, y float64, attributes, content string) {
		fmt.Fprintf(&svg, "<text x='%.1f' y='%.1f' %s>%s</text>\n", x, y, attributes, html.EscapeString(content))
	}
	fmt.Fprintf(&svg, "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %[1]d %[2]d' "+
		"font-family='sans-serif' font-size='13'>\n", plotWidth, plotHeight)
	fmt.Fprintf(&svg, "<title>%s</title>\n<rect width='100%%' height='100%%' fill='white'/>\n",
		html.EscapeString(c.title()))
	text(chartLeft, chartTop-20, "font-size='16'", c.title())
	for _, value := range x.ticks() {
		fmt.Fprintf(&svg, "<path d='M%.1f %dV%d' stroke='#ddd'/>\n", x.pixel(value), chartTop, chartBottom)
		text(x.pixel(value), chartBottom+20, "text-anchor='middle'", fmt.Sprintf("%.8g", value))
	}
	for _, value := range y.ticks() {
		fmt.Fprintf(&svg, "<path d='M%d %.1fH%d' stroke='#ddd'/>\n", chartLeft, y.pixel(value), chartRight)
		text(chartLeft-8, y.pixel(value)+4, "text-anchor='end'", fmt.Sprintf("%.8g", value))
	}
	text((chartLeft+chartRight)/2, chartBottom+45, "text-anchor='middle'", "GPU requested so far, % of capacity")
	text(-(chartTop+chartBottom)/2, 22, "text-anchor='middle' transform='rotate(-90)'", "GPU allocated, % of capacity")

	for i, r := range c.Results {
		var points []string
		for at := first; at < len(r.Curve); at++ {
			points = append(points, fmt.Sprintf("%.1f,%.1f", x.pixel(float64(at)*c.Step), y.pixel(r.Curve[at])))
		}
		colour := colours[i%len(colours)]
		row := chartTop + 10 + 24*i
		fmt.Fprintf(&svg, "<polyline points='%s' fill='none' stroke='%s' stroke-width='2'/>\n",
			strings.Join(points, " "), colour)
		fmt.Fprintf(&svg, "<path d='M%d %dh20' stroke='%s' stroke-width='3'/>\n", chartRight+12, row, colour)
		text(chartRight+38, float64(row+4), "", fmt.Sprintf("%s %.2f%%", r.Strategy, r.Allocated.Mean))
	}
	_, err := io.WriteString(w, svg.String()+"</svg>\n")
	return err
}
