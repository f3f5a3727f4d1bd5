package httpapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"

	"torchwick/bridge/checkpoint"
	"torchwick/bridge/protocol"
)

// agentHandlers serves the routes that the executors' agents use.
type agentHandlers struct {
	config      protocol.AgentConfig
	coordinator Coordinator
	log         Log
	inputs      Inputs
	checkpoints Checkpoints
	tokens      protocol.TokenSource
	returned    ReturnedKeeper
}

func (h agentHandlers) getConfig(w http.ResponseWriter, _ *http.Request) error {
	writeJSON(w, h.config)
	return nil
}

func (h agentHandlers) postReport(w http.ResponseWriter, r *http.Request) error {
	var report protocol.Report
	err := json.NewDecoder(r.Body).Decode(&report)
	if err != nil {
		return fmt.Errorf("this is no report: %w: %w", err, fs.ErrInvalid)
	}
	err = errors.Join(checkPaths(report.Saves), checkOutputs(report.Outputs))
	if err != nil {
		return err
	}
	assignment, err := h.coordinator.Report(report)
	if err != nil {
		return err
	}
	writeJSON(w, assignment)
	return nil
}

// checkPaths refuses names that would lead out of the staging folder, since the driver renames and removes by them.
func checkPaths(saves protocol.SaveReport) error {
	for _, part := range saves.Parts {
		if part.Upload == "" && part.Phase != protocol.SaveStaged {
			continue
		}
		err := errors.Join(checkpoint.CheckUpload(part.Upload), checkpoint.CheckFiles(part.Files))
		if err != nil {
			return fmt.Errorf("%w: %w", err, fs.ErrInvalid)
		}
	}
	return nil
}

func checkOutputs(outputs protocol.OutputReport) error {
	if outputs.Upload == "" {
		return nil
	}
	err := checkpoint.CheckUpload(outputs.Upload)
	if err != nil {
		return fmt.Errorf("%w: %w", err, fs.ErrInvalid)
	}
	return nil
}

func (h agentHandlers) getAssignment(w http.ResponseWriter, r *http.Request) error {
	id, err := queryAgent(r)
	if err != nil {
		return err
	}
	after, err := queryNumber(r, "after")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), longestPoll)
	defer cancel()
	assignment, err := h.coordinator.AwaitAssignment(ctx, id, after)
	if err != nil {
		return err
	}
	writeJSON(w, assignment)
	return nil
}

func (h agentHandlers) postLogs(_ http.ResponseWriter, r *http.Request) error {
	id, err := queryAgent(r)
	if err != nil {
		return err
	}
	batch, err := queryNumber(r, "batch")
	if err != nil {
		return err
	}
	lines, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	if !bytes.HasSuffix(lines, []byte{'\n'}) {
		return fmt.Errorf("a batch is whole lines: %w", fs.ErrInvalid)
	}
	h.log.AppendBatch(r.Context(), id, batch, lines)
	return nil
}

func (h agentHandlers) putUpload(_ http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	return h.checkpoints.Upload(r.Context(), query.Get("upload"), query.Get("path"), r.Body)
}

func (h agentHandlers) getDownload(w http.ResponseWriter, r *http.Request) error {
	file, err := h.openDownload(r)
	if err != nil {
		return err
	}
	writeFile(w, file)
	return nil
}

// openDownload opens a whole file, or the range of it that the request names.
func (h agentHandlers) openDownload(r *http.Request) (io.ReadCloser, error) {
	query := r.URL.Query()
	if query.Has("offset") != query.Has("length") {
		return nil, fmt.Errorf("a range needs both offset and length: %w", fs.ErrInvalid)
	}
	if !query.Has("length") {
		return h.checkpoints.Download(r.Context(), query.Get("path"))
	}
	offset, err := queryNumber(r, "offset")
	if err != nil {
		return nil, err
	}
	length, err := queryNumber(r, "length")
	if err != nil {
		return nil, err
	}
	return h.checkpoints.DownloadRange(r.Context(), query.Get("path"), offset, length)
}

func (h agentHandlers) getInputs(w http.ResponseWriter, r *http.Request) error {
	first, firstErr := queryNumber(r, "first")
	count, countErr := queryNumber(r, "count")
	world, worldErr := queryNumber(r, "world")
	err := errors.Join(firstErr, countErr, worldErr)
	if err != nil {
		return err
	}
	ranks := protocol.RankRange{First: int(first), Count: int(count), World: int(world)}
	inputs, err := h.inputs.ForRanks(r.URL.Query().Get("window"), ranks)
	if err != nil {
		return err
	}
	writeJSON(w, inputs)
	return nil
}

func (h agentHandlers) getSource(w http.ResponseWriter, r *http.Request) error {
	index, indexErr := queryNumber(r, "file")
	offset, offsetErr := queryNumber(r, "offset")
	length, lengthErr := queryNumber(r, "length")
	err := errors.Join(indexErr, offsetErr, lengthErr)
	if err != nil {
		return err
	}
	query := r.URL.Query()
	file, err := h.inputs.OpenFile(r.Context(), protocol.SourceRange{
		Window:  query.Get("window"),
		Input:   query.Get("input"),
		Dataset: query.Get("dataset"),
		Index:   index,
		Version: query.Get("version"),
		Offset:  offset,
		Length:  length,
	})
	if err != nil {
		return err
	}
	writeFile(w, file)
	return nil
}

func (h agentHandlers) getToken(w http.ResponseWriter, r *http.Request) error {
	token, err := h.tokens(r.Context(), r.URL.Query().Get("system"))
	if err != nil {
		return err
	}
	writeJSON(w, token)
	return nil
}

func (h agentHandlers) putReturned(_ http.ResponseWriter, r *http.Request) error {
	id, idErr := queryAgent(r)
	attempt, attemptErr := queryNumber(r, "attempt")
	value, readErr := io.ReadAll(r.Body)
	err := errors.Join(idErr, attemptErr, readErr)
	if err != nil {
		return err
	}
	return h.returned(r.Context(), id.Executor, int(attempt), value)
}
