package dashboard

import (
	"embed"
	"net/http"

	"github.com/prorata-gpu/prorata/internal/base/escape"
)

//go:embed page
var page embed.FS

// Handler serves the page, which loads nothing from outside its own directory. If snapshot returns false, it must have
// written the response itself.
func Handler(snapshot func(http.ResponseWriter, *http.Request) (Snapshot, bool)) http.Handler {
	mux := http.NewServeMux()
	for pattern, name := range map[string]string{
		"/{$}":       "index.html",
		"/board.css": "board.css",
		"/board.js":  "board.js",
	} {
		mux.HandleFunc("GET "+pattern, func(w http.ResponseWriter, r *http.Request) {
			http.ServeFileFS(w, r, page, "page/"+name)
		})
	}
	mux.HandleFunc("GET /board.json", func(w http.ResponseWriter, r *http.Request) {
		if s, ok := snapshot(w, r); ok {
			w.Header().Set("Content-Type", "application/json")
			_ = escape.NewJSONEncoder(w).Encode(s) // this fails only if the client has disconnected
		}
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy",
			"default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}
