//go:build full

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"torchwick/bridge/api"
	"torchwick/bridge/format"
)

var (
	fencedBlock  = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	numberedStep = regexp.MustCompile(`^\d+\. `)
	fileNameLine = regexp.MustCompile(`^# (\S+)\n`)
)

// codeBlock is a fenced block of a Markdown page.
type codeBlock struct{ language, text string }

func codeBlocks(markdown string) (blocks []codeBlock) {
	for _, match := range fencedBlock.FindAllStringSubmatch(markdown, -1) {
		blocks = append(blocks, codeBlock{language: match[1], text: match[2]})
	}
	return blocks
}

// followSteps does what a page's numbered sections say. It runs each shell block, and saves each Python or YAML block
// under the name in its first line. The other sections need an installation or a cluster, and are left out.
func (s *sandbox) followSteps(page string) {
	for section := range strings.SplitSeq(page, "\n## ") {
		if !numberedStep.MatchString(section) {
			continue
		}
		for _, block := range codeBlocks(section) {
			switch block.language {
			case "sh":
				s.exec("bash", "-euc", block.text).exits(0)
			case "python", "yaml":
				name := fileNameLine.FindStringSubmatch(block.text)
				s.NotNil(name, "this block does not begin with its file's name:\n%s", block.text)
				s.write(name[1], block.text)
			}
		}
	}
}

func TestLongGettingStarted(t *testing.T) { parallelSandbox(t).getsStarted() }

func TestLongGettingStartedOnSpark(t *testing.T) { sparkSandbox(t).getsStarted() }

func (s *sandbox) getsStarted() {
	s.dir = filepath.Join(s.top, "first-model")
	s.NoError(os.Mkdir(s.dir, 0o700))
	s.store = filepath.Join(s.dir, "models")
	s.setenv("PATH=" + filepath.Dir(s.binary) + ":" + os.Getenv("PATH"))

	s.followSteps(s.read(filepath.Join(root, "docs", "getting-started.md")))

	var runs []api.Status
	s.run("runs", "--json").decode(&runs)
	s.Len(runs, 2, "one submit and one hourly")
	hourly, submitted := runs[0], runs[1]
	s.Equal(api.Succeeded, submitted.State)
	s.Len(submitted.Checkpoints, 1)
	s.Len(hourly.Windows, 3)
	parent := ""
	for i, window := range hourly.Windows {
		s.Equal(format.WindowPublished, window.State)
		s.Equal(i+1, window.Version)
		s.Equal(parent, window.Parent)
		s.EqualValues(10_000, window.Rows)
		s.Empty(window.Warnings)
		parent = window.Checkpoint
	}
	s.Contains(hourly.Windows[2].Metrics, "baseline_accuracy")

	// The page fetches version 3, and then rolls back to the second window.
	s.FileExists(filepath.Join(s.dir, "model", "state.pkl"))
	var published api.Checkpoint
	s.run("checkpoints", "get", "published", "rolled-back", "--json").decode(&published)
	s.Equal(4, published.Version)
	s.Equal(hourly.Windows[1].Checkpoint, published.ID)

	checkReadmeJob(s.t, filepath.Join(s.dir, "clicks"))
}

// checkReadmeJob trains the README's script and job file on a local table. The stand-in for Spark is enough for that.
func checkReadmeJob(t *testing.T, table string) {
	s := newSandbox(t)
	blocks := codeBlocks(s.read(filepath.Join(root, "README.md")))
	script, job := blocks[0], blocks[1]
	s.Equal([]string{"python", "yaml"}, []string{script.language, job.language})
	s.write("train.py", script.text)
	s.write("job.yaml", strings.ReplaceAll(job.text, "hdfs:///clicks", table))

	status := s.hourly("--to @1").gives(0, "published published")
	s.Equal(status.Windows[0].Checkpoint, status.Windows[1].Parent)
	s.Empty(status.Windows[1].Warnings, "a script that does not load its parent gets one")
	s.EqualValues(10_000, status.Windows[1].Passes[0].Rows)
}
