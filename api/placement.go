package api

// Selector narrows the devices that a request may be given.
type Selector struct {
	Vendor string `json:"vendor,omitempty"`
	Model  string `json:"model,omitempty"`
}
