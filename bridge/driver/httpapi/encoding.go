package httpapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"strconv"

	"torchwick/bridge/format"
	"torchwick/bridge/format/inputs"
	"torchwick/bridge/human"
	"torchwick/bridge/protocol"
)

// queryNumber reads a query parameter, which is 0 if it is absent.
func queryNumber(r *http.Request, name string) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return 0, nil
	}
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil || number < 0 {
		return 0, fmt.Errorf("%s must be a whole number from 0 up: %w", name, fs.ErrInvalid)
	}
	return number, nil
}

// queryAgent reads which agent a request is from.
func queryAgent(r *http.Request) (protocol.AgentID, error) {
	executor, err := queryNumber(r, "executor")
	if err != nil {
		return protocol.AgentID{}, err
	}
	incarnation, err := queryNumber(r, "incarnation")
	return protocol.AgentID{Executor: int(executor), Incarnation: incarnation}, err
}

func writeError(w http.ResponseWriter, err error) {
	code := http.StatusServiceUnavailable
	tooLarge, isTooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case isTooLarge:
		code = http.StatusRequestEntityTooLarge
		err = fmt.Errorf("a request may have %s at most", human.Bytes(tooLarge.Limit))
	case errors.Is(err, fs.ErrInvalid):
		code = http.StatusBadRequest
	case errors.Is(err, inputs.ErrReplaced):
		code = http.StatusConflict
	case errors.Is(err, fs.ErrNotExist):
		code = http.StatusNotFound
	}
	http.Error(w, err.Error(), code)
}

func writeJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	err := json.NewEncoder(w).Encode(value)
	if err != nil {
		slog.Debug("an answer did not reach its client, which will ask again", "error", err)
	}
}

// writeFile sends a file, and closes it.
func writeFile(w http.ResponseWriter, file io.ReadCloser) {
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Trailer", protocol.TrailerError)
	_, err := io.Copy(w, file)
	if errors.Is(err, format.ErrMissingBlock) {
		w.Header().Set(protocol.TrailerError, protocol.MissingBlock)
	} else if err != nil {
		slog.Debug("a file could not be sent in full, and its client will ask again", "error", err)
		// This breaks the connection. After an orderly end, the client would take the part for the whole file.
		panic(http.ErrAbortHandler)
	}
}
