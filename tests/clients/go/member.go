package main

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// joinWithFranzGo is a member of the consumer protocol, in the group that is named like the
// topic. It prints what members.py describes, until it is told to stop.
func joinWithFranzGo(address, topic string) {
	stopping, release := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer release()
	client := must(kgo.NewClient(
		kgo.SeedBrokers(strings.Split(address, ",")...),
		kgo.ConsumeTopics(topic),
		kgo.ConsumerGroup(topic),
		kgo.ServerSideBalancer(),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(teller("assigned")),
		kgo.OnPartitionsRevoked(teller("revoked")),
		kgo.OnPartitionsLost(teller("lost")),
	))
	defer client.CloseAllowingRebalance()
	for stopping.Err() == nil {
		records := client.PollFetches(stopping).Records()
		for _, got := range records {
			fmt.Println("record", string(got.Value))
		}
		check(commit(client, records))
		client.AllowRebalance()
	}
}

// commit outlasts a dead coordinator, which the others name until its lease ends.
// franz-go leaves a refused connection to its caller.
func commit(client *kgo.Client, records []*kgo.Record) error {
	deadline := time.Now().Add(30 * time.Second)
	for {
		err := client.CommitRecords(context.Background(), records...)
		if !errors.Is(err, syscall.ECONNREFUSED) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func teller(event string) func(context.Context, *kgo.Client, map[string][]int32) {
	return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		for topic, numbers := range partitions {
			for _, number := range numbers {
				fmt.Println(event, time.Now().UnixMicro(), topic, number)
			}
		}
	}
}
