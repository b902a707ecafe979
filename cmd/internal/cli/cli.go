// Package cli is what the commands have in common at a terminal: flags, errors in their use, the version, and safe output.
package cli

import (
	"errors"
	"flag"
	"fmt"
	"io"
)

type usageError struct{ error }

// Usage marks err as a fault in the command line.
func Usage(err error) error { return usageError{err} }

// IsUsage reports whether err has been marked by [Usage].
func IsUsage(err error) bool { return errors.As(err, new(usageError)) }

// Parse reads flags up to the first other argument. For -h it prints help and the flags, and returns [flag.ErrHelp].
func Parse(flags *flag.FlagSet, args []string, help string, stdout io.Writer) error {
	flags.SetOutput(io.Discard)
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(stdout, help)
		flags.SetOutput(stdout)
		flags.PrintDefaults()
		return err
	case err != nil:
		return Usage(err)
	}
	return nil
}

// ExitCode reports how a program has ended. It is 1 for a failure, and 2 for a bad command line.
func ExitCode(program string, err error, stderr io.Writer) int {
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return 0
	}
	fmt.Fprintf(stderr, "%s: %v\n", program, err)
	if IsUsage(err) {
		fmt.Fprintf(stderr, "Run %s -h for help.\n", program)
		return 2
	}
	return 1
}
