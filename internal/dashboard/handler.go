package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
	"time"

	"github.com/prorata-gpu/prorata/internal/base/escape"
)

//go:embed page
var page embed.FS

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'"

// Source returns the snapshot that a request may see. If it returns false, it must have written the response itself.
type Source func(http.ResponseWriter, *http.Request) (Snapshot, bool)

// Handler serves the dashboard, which is read-only and loads nothing from outside its own directory.
func Handler(source Source, history *History) http.Handler {
	mux := http.NewServeMux()
	serveFile := func(pattern, name string) {
		mux.HandleFunc("GET "+pattern, func(w http.ResponseWriter, r *http.Request) {
			http.ServeFileFS(w, r, page, "page/"+name)
		})
	}
	serveFile("/{$}", "index.html")
	files, _ := fs.ReadDir(page, "page") // it is embedded
	for _, file := range files {
		serveFile("/"+file.Name(), file.Name())
	}
	serveJSON := func(pattern string, content func(Snapshot, *http.Request) any) {
		mux.HandleFunc("GET "+pattern, func(w http.ResponseWriter, r *http.Request) {
			if s, ok := source(w, r); ok {
				w.Header().Set("Content-Type", "application/json")
				_ = escape.NewJSONEncoder(w).Encode(content(s, r)) // this fails only if the client has disconnected
			}
		})
	}
	serveJSON("/board.json", func(s Snapshot, _ *http.Request) any { return history.Attach(s) })
	serveJSON("/overview.json", func(s Snapshot, _ *http.Request) any { return history.overview(s, time.Now()) })
	serveJSON("/tenant.json", func(s Snapshot, r *http.Request) any {
		return history.tenantView(s, r.URL.Query().Get("id"), time.Now())
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}
