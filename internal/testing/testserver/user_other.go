//go:build !unix

package testserver

import "syscall"

func dropRoot(string) (*syscall.SysProcAttr, error) { return nil, nil }
