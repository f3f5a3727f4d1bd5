// Package saves takes an executor's saves from the script to the store, and back.
//
// Its rule: a checkpoint is the whole state at one step. Each save has one bridge.SaveID, and each
// executor has at most one share of it, which goes through these phases:
//
//	captured ──► ready ──► uploading ──► staged ──► committed
//	    │          │           │            │
//	    └──────────┴─────┬─────┴────────────┘
//	                     ├──► superseded    a newer save takes its place
//	                     └──► failed        it can never be whole; the log says why
//
// Two producers capture shares and make them ready. The SDK hands its own over, and the Watcher
// finds them in the folder that an unchanged script writes to. From there on the Pipeline owns
// them, and follows the driver, which alone chooses what is uploaded and committed. An Attempt
// holds the two producers, and adds the final save. A Restorer brings a checkpoint back.
package saves
