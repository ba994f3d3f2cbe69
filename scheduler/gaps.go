package scheduler

import "math"

const (
	// gapSteps is the number of size buckets in pricing. Whether a request fits is always computed exactly.
	gapSteps    = 200
	priceRounds = 60
	// temperature is the softmax temperature: the waste, in GPUs, that makes a packing e times less likely.
	temperature = 0.02
	// Prices assume that a request of any size arrives eventually. fitWeight is the fraction of a gap's value that
	// depends instead on how many requests fit it.
	fitWeight = 0.1
)

// histogram holds the weight of the requests in each size bucket.
type histogram [gapSteps + 1]float64

func histogramOf(samples []sample) (h histogram) {
	for _, s := range samples {
		// Round down, so that sizes that exactly fill a GPU, such as thirds, still do.
		h[max(int(s.size*gapSteps+0.01), 1)] += s.weight * float64(s.count)
	}
	return h
}

// gapTable holds the value of a gap of each size, as a fraction of a GPU. A gap is the free space on one GPU.
type gapTable [gapSteps + 1]float64

// priceGaps values gaps by the dual of bin packing's linear program. Each size gets a shadow price: its fraction of a
// GPU in an optimal packing of the whole mix, waste included. So 81% costs a whole GPU if few requests are small enough
// for the remainder, and those few cost nothing. A gap is worth the most valuable requests that it can hold.
//
// It solves an entropy-smoothed form, in which a packing has the weight e^(price/temperature). Each round computes how
// often each size would be packed, and raises the price of those that arrive more often than that.
func priceGaps(arrivals *histogram) *gapTable {
	var sizes []int
	var prices []float64
	var requests, arriving float64
	for size, weight := range arrivals {
		if weight > 0 {
			sizes = append(sizes, size)
			prices = append(prices, float64(size)/gapSteps)
			requests, arriving = requests+weight, arriving+weight*float64(size)
		}
	}
	var table gapTable
	if len(sizes) == 0 {
		for gap := range table {
			table[gap] = float64(gap) / gapSteps
		}
		return &table
	}

	var f packings
	weights, packed := make([]float64, len(sizes)), make([]float64, len(sizes))
	for range priceRounds {
		for i, price := range prices {
			weights[i] = math.Exp(price / temperature)
		}
		f.count(sizes, weights)
		var filled float64
		for i, size := range sizes {
			packed[i] = weights[i] * f.around(size)
			filled += packed[i] * float64(size)
		}
		whole := temperature * math.Log(f.within[gapSteps])
		for i, size := range sizes {
			shortfall := math.Log(arrivals[size] / arriving * filled / packed[i])
			// A small size takes small steps, since a GPU holds many of it.
			step := temperature / 2 * math.Sqrt(float64(size)/gapSteps)
			prices[i] = (prices[i] + step*max(-1, min(shortfall, 1))) / whole
		}
	}
	var fitting float64
	for gap := range table {
		fitting += arrivals[gap] / requests
		price := math.Log(f.within[gap]) / math.Log(f.within[gapSteps])
		table[gap] = (1-fitWeight)*price + fitWeight*math.Sqrt(fitting)*float64(gap)/gapSteps
	}
	return &table
}

// packings holds the total weight of the sequences of requests that sum to exactly, and to at most, each size.
type packings struct {
	exactly, within [gapSteps + 1]float64
}

func (f *packings) count(sizes []int, weights []float64) {
	f.exactly[0], f.within[0] = 1, 1
	for gap := 1; gap <= gapSteps; gap++ {
		var sum float64
		for i := 0; i < len(sizes) && sizes[i] <= gap; i++ {
			sum += weights[i] * f.exactly[gap-sizes[i]]
		}
		f.exactly[gap], f.within[gap] = sum, f.within[gap-1]+sum
	}
}

// around returns the total weight of the sequences that can precede and follow a request on one GPU.
func (f *packings) around(size int) (sum float64) {
	for before := 0; before+size <= gapSteps; before++ {
		sum += f.exactly[before] * f.within[gapSteps-before-size]
	}
	return sum
}
