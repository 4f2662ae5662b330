// What an operator's program does with pulsaradmin. It is built inside pulsar-client-go's module.
package main

import (
	"context"
	"fmt"
	"os"
	"reflect"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
	"google.golang.org/protobuf/types/known/apipb"
)

const namespace = "gophers/shop"
const order = `{"type":"record","name":"Order","fields":[{"name":"number","type":"int"}]}`

type Order struct {
	Number int `json:"number" avro:"number"`
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func same(expected, found any) {
	if !reflect.DeepEqual(expected, found) {
		panic(fmt.Sprintf("%#v is not %#v", found, expected))
	}
}

func named(name string) utils.TopicName {
	return *must(utils.GetTopicName(namespace + "/" + name))
}

func main() {
	admin := must(pulsaradmin.NewClient(&pulsaradmin.Config{WebServiceURL: os.Args[1]}))
	client := must(pulsar.NewClient(pulsar.ClientOptions{URL: os.Args[1]}))
	namespaces, topics, subscriptions := admin.Namespaces(), admin.Topics(), admin.Subscriptions()

	clusters := must(admin.Clusters().List())
	check(admin.Tenants().Create(utils.TenantData{Name: "gophers", AllowedClusters: clusters}))
	check(namespaces.CreateNamespace(namespace))
	check(namespaces.CreateNsWithNumBundles("gophers/other", 4))
	check(namespaces.DeleteNamespace("gophers/other"))
	same([]string{namespace}, must(namespaces.GetNamespaces("gophers")))
	check(namespaces.SetDeduplicationStatus(namespace, true))
	same(true, *must(namespaces.GetPolicies(namespace)).DeduplicationEnabled)
	quota := utils.NewBacklogQuota(1<<20, -1, utils.ProducerException)
	check(namespaces.SetBacklogQuota(namespace, quota, utils.DestinationStorage))
	same(quota, must(namespaces.GetBacklogQuotaMap(namespace))[utils.DestinationStorage])

	wide := named("wide")
	check(topics.Create(wide, 1))
	check(topics.Update(wide, 2))
	same(2, must(topics.GetMetadata(wide)).Partitions)
	same(2, len(must(topics.GetPartitionedStats(wide, true)).Partitions))
	check(topics.Delete(wide, false, false))

	schemas := map[string]pulsar.Schema{
		"avro":   pulsar.NewAvroSchema(order, nil),
		"json":   pulsar.NewJSONSchema(order, nil),
		"native": pulsar.NewProtoNativeSchemaWithMessage(&apipb.Method{}, nil),
	}
	for name, schema := range schemas {
		topic := named(name)
		check(topics.Create(topic, 0))
		check(subscriptions.Create(topic, "s", utils.Earliest))
		producer := must(client.CreateProducer(pulsar.ProducerOptions{Topic: topic.String(), Schema: schema}))
		message := pulsar.ProducerMessage{Value: Order{7}, Properties: map[string]string{"a": "b"}}
		if name == "native" {
			message.Value = &apipb.Method{Name: "buy"}
		}
		id := must(producer.Send(context.Background(), &message))
		same(schema.GetSchemaInfo().Schema, string(must(admin.Schemas().GetSchemaInfo(topic.String())).Schema))
		same("b", must(subscriptions.GetMessagesByID(topic, id.LedgerID(), id.EntryID()))[0].Properties["a"])
		same(1, len(must(subscriptions.PeekMessages(topic, "s", 1))))
		same(id.EntryID(), must(topics.GetLastMessageID(topic)).EntryID)
		stats := must(topics.GetStats(topic))
		same([]any{1, int64(1)}, []any{len(stats.Publishers), stats.Subscriptions["s"].MsgBacklog})
		same("0:0", must(topics.GetInternalStats(topic)).LastConfirmedEntry)
		check(subscriptions.ClearBacklog(topic, "s"))
		check(subscriptions.ResetCursorToMessageID(topic, "s", utils.Earliest))
		check(subscriptions.Delete(topic, "s"))
		check(topics.Unload(topic))
	}
	same(int64(0), must(topics.Terminate(named("avro"))).EntryID)
}
