package device

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
)

func printing(outputs ...string) Runner {
	return func(_ context.Context, argv ...string) (string, error) {
		if slices.Contains(argv, "topo") {
			return outputs[1], nil
		}
		return outputs[0], nil
	}
}

const (
	threeGPUs = "0, GPU-a, T4, 550.1, 0, 1, 15360, 30, [N/A]\n" +
		"1, GPU-b, T4, 550.1, 0, 1, 15360, 30, 0\n" +
		"2, GPU-c, T4, 550.1, 0, 1, 15360, 30, 0\n"
	matrix = "\tGPU0\tGPU1\tGPU2\tCPU Affinity\n" +
		"GPU0\t X \tNODE\tSYS\t0\n" +
		"GPU1\tNODE\t X \tPXB\t0\n" +
		"GPU2\tSYS\tPXB\t X \t0\n"
	twoChips = `| npu-smi 25.5.0       Version: 25.5.0 |
| 2     Ascend910  | OK            | 172.1   36        0    / 0      |
| 0     4          | 0000:9D:00.0  | 7       0  / 0    56152/ 65536  |
+--------------------------------------------------------------------+
| 2     Ascend910  | Critical      | -       36        0    / 0      |
| 1     5          | 0000:9F:00.0  | 0       0  / 0    2874 / 65536  |
`
)

func TestGivenAddressesAreIndexesIntoAnExistingVariable(t *testing.T) {
	t.Setenv("CUDA_VISIBLE_DEVICES", "2,GPU-a")
	request := Request{Kind: job.GPU, Count: 1, Ranks: 1, Given: []string{"1"}, Run: printing(threeGPUs, matrix)}
	set, err := Acquire(t.Context(), request)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"CUDA_VISIBLE_DEVICES": "GPU-a"}, set.Env())
	require.Equal(t, "0", set.Devices()[0].ID)
	require.Nil(t, set.Devices()[0].Errors)
	request.Given = []string{"2"}
	_, err = Acquire(t.Context(), request)
	require.ErrorContains(t, err, "Spark has given device 2")
}

func TestFewerRanksGetTheBestOfTheDevicesGiven(t *testing.T) {
	run := printing(threeGPUs, matrix)
	request := Request{Kind: job.GPU, Count: 3, Ranks: 2, Given: []string{"0", "1", "2"}, Run: run}
	set, err := Acquire(t.Context(), request)
	require.NoError(t, err)
	require.Equal(t, "1,2,0", set.Env()["CUDA_VISIBLE_DEVICES"])

	request.Run = printing(threeGPUs, "\tGPU0\tGPU1\tGPU2\tCPU Affinity\nGPU0\tX\tC2C\tSYS\t0\n")
	set, err = Acquire(t.Context(), request)
	require.NoError(t, err)
	require.Equal(t, "0,1,2", set.Env()["CUDA_VISIBLE_DEVICES"])
	require.Empty(t, set.CPUs(0))
	require.Contains(t, set.Warnings[0], "topology is unknown")
}

func TestOnlyAToolThatIsUnderstoodCondemnsADevice(t *testing.T) {
	outputs := []string{threeGPUs, matrix}
	request := Request{Kind: job.GPU, Count: 1, Ranks: 1, Given: []string{"2"}, Run: printing(outputs...)}
	set, err := Acquire(t.Context(), request)
	require.NoError(t, err)
	for output, complaint := range map[string]string{
		threeGPUs: "", "something new": "", "0, GPU-a, T4, 550.1, 0, 1, 15360, 30, 0\n2, GPU-c, T4": "",
		"0, GPU-a, T4, 550.1, 0, 1, 15360, 30, 0":                                  "vanished",
		"2, GPU-c, T4, 550.1, [GPU requires reset], 1, 15360, 30, 0":               "requires reset",
		"Failed to initialize NVML: Driver/library version mismatch":               "version mismatch",
		"Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error": "device handle",
	} {
		outputs[0] = output
		err := set.Check(t.Context())
		if complaint == "" {
			require.NoError(t, err, output)
		} else {
			require.ErrorContains(t, err, complaint)
		}
	}
}

func TestCardsWithTwoChips(t *testing.T) {
	found, err := listAscend(t.Context(), printing(twoChips))
	require.NoError(t, err)
	require.Equal(t, []string{"4", "5"}, []string{found.cards[0].ID, found.cards[1].ID})
	require.Equal(t, []string{"0", "1"}, []string{found.cards[0].token, found.cards[1].token})
	require.EqualValues(t, 56152, *found.cards[0].MemoryUsedMiB)
	require.Equal(t, "its health is Critical", found.cards[1].Problem)
	const configured = "address_40=192.0.2.40\r\naddress_4=192.0.2.4\r\n"
	require.Equal(t, "192.0.2.4", npuAddress("4", "Get ipconf failed", configured))
}

// npuListing is what npu-smi prints for so many cards of so many chips. The bus ids are this process's own, since the
// claims on them hold for the whole host.
func npuListing(name string, cards, chips int) (listing string) {
	for id := range cards * chips {
		listing += fmt.Sprintf("| %d  %s | OK | NA  45  0 / 0 |\n", id/chips, name)
		const second = "| %d  %d | %04X:%02X:00.0 | 0  %d / 44280 |\n"
		listing += fmt.Sprintf(second, id%chips, id, os.Getpid()%0x10000, id/chips, 1000+id)
	}
	return listing
}

func acquireNPUs(t *testing.T, listing string, count int, given ...string) *Set {
	set, err := Acquire(t.Context(), Request{Kind: job.NPU, Count: count, Given: given, Run: printing(listing)})
	require.NoError(t, err)
	t.Cleanup(func() {
		for _, claim := range set.Claims {
			require.NoError(t, claim.Close())
		}
	})
	return set
}

func TestChipsThatShareABusIDAreDevicesOfTheirOwn(t *testing.T) {
	listing := npuListing("310P3", 3, 2)
	require.Equal(t, "0", acquireNPUs(t, listing, 1).Env()["ASCEND_VISIBLE_DEVICES"])
	pair := acquireNPUs(t, listing, 2)
	require.Equal(t, "2,3", pair.Env()["ASCEND_VISIBLE_DEVICES"], "the chips of one card are the closest")
	require.Equal(t, "1,4,5", acquireNPUs(t, listing, 3).Env()["ASCEND_VISIBLE_DEVICES"])

	require.NoError(t, pair.Check(t.Context()))
	require.EqualValues(t, 1003, *pair.Devices()[1].MemoryUsedMiB)
	pair.request.Run = printing(strings.Replace(listing, "OK | NA  45  0 / 0 |\n| 1  3", "Alarm | NA 45 |\n| 1  3", 1))
	require.ErrorContains(t, pair.Check(t.Context()), "npu 3 is bad")
}

func TestOnlyTheFirstGenerationHasRingsOfFour(t *testing.T) {
	for name, hasRings := range map[string]bool{
		"910A": true, "910B": true, "910ProB": true, "910PremiumA": true,
		"910B1": false, "910B2C": false, "910B4-1": false, "Ascend910": false, "310P3": false,
	} {
		warnings := strings.Join(acquireNPUs(t, npuListing(name, 8, 1), 2, "3", "4").Warnings, "\n")
		require.Equal(t, hasRings, strings.Contains(warnings, "0-3 or 4-7"), name)
	}
}

func FuzzToolOutput(f *testing.F) {
	f.Add(threeGPUs, matrix)
	f.Add(twoChips, "")
	f.Fuzz(func(t *testing.T, listing, topology string) {
		for kind := range vendors {
			run := printing(listing, topology)
			request := Request{Kind: kind, Count: 2, Ranks: 1, Given: []string{"0", "1"}, Run: run}
			set, err := Acquire(t.Context(), request)
			if err != nil {
				require.True(t, errors.As(err, new(*api.Failure)))
				continue
			}
			require.ElementsMatch(t, []string{"0", "1"}, set.Addresses())
			_ = set.Check(t.Context())
		}
	})
}
