/* An adapter that takes no time, under either binding. Each poll completes one request,
 * which is the dearest case for the caller. No bytes move. */
#include <infiniband/verbs.h>
#include <stdlib.h>

#undef ibv_query_port
#undef ibv_reg_mr

static struct ibv_device device = {.name = "stand_in0", .node_type = IBV_NODE_CA};
static struct ibv_device *devices[] = {&device, NULL};
static int pending;

static int post(struct ibv_qp *pair, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
	pending++;
	return 0;
}

static int poll_one(struct ibv_cq *queue, int most, struct ibv_wc *completion)
{
	static int is_ready;

	is_ready = pending && !is_ready;
	pending -= is_ready;
	*completion = (struct ibv_wc){.status = IBV_WC_SUCCESS};
	return is_ready;
}

static struct ibv_context context = {.device = &device, .ops = {.post_send = post, .poll_cq = poll_one}};
static struct ibv_pd domain = {.context = &context};
static struct ibv_cq queue = {.context = &context};
static struct ibv_qp pair = {.context = &context, .qp_type = IBV_QPT_RC};
static struct ibv_mr region = {.context = &context};

struct ibv_device **ibv_get_device_list(int *count)
{
	*count = 1;
	return devices;
}

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *state)
{
	((struct ibv_port_attr *)state)->active_mtu = IBV_MTU_4096;
	return 0;
}

void ibv_free_device_list(struct ibv_device **list) {}
__be64 ibv_get_device_guid(struct ibv_device *device) { return 0; }
int ibv_get_device_index(struct ibv_device *device) { return 0; }
struct ibv_context *ibv_open_device(struct ibv_device *device) { return &context; }
struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) { return &domain; }
struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *user, struct ibv_comp_channel *channel,
			     int vector) { return &queue; }
struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *shape) { return &pair; }
int ibv_modify_qp(struct ibv_qp *pair, struct ibv_qp_attr *path, int mask) { return 0; }
struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *at, size_t size, int access) { return &region; }
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *at, size_t size, uint64_t iova,
				unsigned int access) { return &region; }
