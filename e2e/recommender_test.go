//go:build full

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"torchwick/bridge/api"
)

// copyRecommender puts the example beside the sandbox's own code, and makes it the working directory.
func (s *sandbox) copyRecommender() {
	s.dir = filepath.Join(s.top, "recommender")
	files, err := filepath.Glob(filepath.Join(root, "examples", "recommender", "[a-z]*.*"))
	s.NoError(err)
	for _, file := range files {
		s.write(filepath.Base(file), s.read(file))
	}
	s.store = filepath.Join(s.dir, ".torchwick")
}

func (s *sandbox) runPython(args ...any) *command {
	return s.exec(append([]string{os.Getenv("PYSPARK_PYTHON")}, words(args...)...)...)
}

// bytesIn adds up the sizes of the files below a folder.
func (s *sandbox) bytesIn(folder string) (total int64) {
	s.NoError(filepath.Walk(folder, func(_ string, info os.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			total += info.Size()
		}
		return err
	}))
	return total
}

// trainRecommender trains that many hours, all of which must be published.
func (s *sandbox) trainRecommender(hours int, flags ...any) api.Status {
	last := fmt.Sprintf("2026-03-01T%02d", hours-1)
	c := s.start(words("hourly -f hourly.yaml --json --to", last, words(flags...))...)
	return c.gives(0, strings.TrimSpace(strings.Repeat("published ", hours)))
}

// recommendsByGenre checks the published model as a serving host would use it. The genre is an id's rest by 20.
func (s *sandbox) recommendsByGenre() {
	s.run("checkpoints", "get", "published", "served", "-f", "hourly.yaml")
	ranked := s.runPython("recommend.py served someone item-5 item-7 --history item-999987 item-999967").exits(0)
	s.Equal([]string{"item-7", "item-5"}, regexp.MustCompile(`item-\d+`).FindAllString(ranked.stdout(), -1))
}

func TestTheRecommenderLearns(t *testing.T) {
	s := parallelSandbox(t)
	s.copyRecommender()
	s.runPython("generate.py .torchwick/events --hours 2 --rows 4000").exits(0)
	status := s.trainRecommender(2, "--nproc-per-node 1", []string{"--set", "args=[--table-rows, 65536]"})
	s.Greater(float64(status.Windows[1].Metrics["auc"]), 0.65)
	s.Contains(status.Windows[1].Metrics, "baseline_auc")
	s.Less(s.bytesIn(filepath.Join(s.store, "recommender")), int64(48<<20), "the state has 33 MiB")
	latest := s.checkpoints("-f", "hourly.yaml")
	grown := latest[len(latest)-1]
	s.Less(grown.Written, grown.Bytes/8, "a table that has grown is not stored whole")
}

func TestLongTheRecommenderAtFullSize(t *testing.T) {
	s := parallelSandbox(t)
	s.copyRecommender()
	s.runPython("generate.py .torchwick/events --hours 3").exits(0)
	status := s.trainRecommender(3)
	s.Greater(float64(status.Windows[2].Metrics["auc"]), 0.75)
	s.run("checkpoints", "verify", "-f", "hourly.yaml")
	s.Less(s.bytesIn(filepath.Join(s.store, "recommender")), int64(330<<20), "the state has 260 MiB")
	s.recommendsByGenre()
	s.InDelta(130<<20, s.bytesIn(filepath.Join(s.dir, "served")), 2<<20, "the optimizer is not served")
}

func TestLongRatingsBecomeHoursWithTheirHistory(t *testing.T) {
	s := parallelSandbox(t)
	s.copyRecommender()
	s.write("ratings.csv", `userId,movieId,rating,timestamp
1,30,5.0,4
1,10,4.0,1
1,20,3.5,2
2,10,4.5,3
1,40,4.0,5
`)
	s.runPython("movielens.py ratings.csv events --hours 2").exits(0)
	const show = `import pyarrow.parquet as p
rows = p.ParquetFile("events/dt=2026-03-01/hour=01/part-0.parquet").read().to_pydict()
print(rows["item"], rows["history"])`
	s.runPython([]string{"-c", show}).exits(0).says("['movie-30', 'movie-40'] [['movie-10'], ['movie-10', 'movie-30']]")
	s.runPython("movielens.py hourly.yaml events").exits(2).says("must be a CSV file with the columns userId")
}

func TestLongATableThatGrowsByAPercentCostsAboutAPercent(t *testing.T) {
	s := parallelSandbox(t)
	const write = `import pyarrow as pa, pyarrow.parquet as pq
for name, numbers in {"old": range(200_000), "new": range(199_000, 202_000)}.items():
    pq.write_to_dataset(pa.table({"id": [f"id-{number}" for number in numbers]}), "../" + name)`
	s.runPython([]string{"-c", write}).exits(0)
	const job = "--set checkpoints.incremental=true --set"
	s.submit(job, "data.path=../old grows.py").exits(0)
	s.submit("--resume", job, "data.path=../new grows.py").exits(0).says("grown from 200,001 rows to 202,001")
	grown := s.lastCheckpoint()
	s.Less(grown.Written, grown.Bytes/60)
}
