/* The library's entry. The provider presents itself as one for the CPU, so that ONNX Runtime hands
 * it host memory and needs no GPU support of its own. Snug picks the real device. */
#include "provider.h"
#include "settings.h"

SNUG_API OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base,
                                      const OrtLogger *logger, OrtEpFactory **factories,
                                      size_t capacity, size_t *count);
SNUG_API OrtStatus *ReleaseEpFactory(OrtEpFactory *factory);

static const OrtLogger *process_logger;

static const char *get_name(const OrtEpFactory *factory) {
    (void)factory;
    return PROVIDER_NAME;
}

static const char *get_vendor(const OrtEpFactory *factory) {
    (void)factory;
    return "Snug";
}

static uint32_t get_vendor_id(const OrtEpFactory *factory) {
    (void)factory;
    return 0;
}

static const char *get_version(const OrtEpFactory *factory) {
    (void)factory;
    return snug_version();
}

static OrtStatus *get_devices(OrtEpFactory *factory, const OrtHardwareDevice *const *hardware,
                              size_t hardware_count, OrtEpDevice **devices, size_t capacity,
                              size_t *count) {
    *count = 0;
    for (size_t i = 0; i < hardware_count && capacity > 0 && *count == 0; i++) {
        if (ort->HardwareDevice_Type(hardware[i]) == OrtHardwareDeviceType_CPU) {
            RETURN_IF_ERROR(
                ort->GetEpApi()->CreateEpDevice(factory, hardware[i], NULL, NULL, devices));
            *count = 1;
        }
    }
    return NULL;
}

static OrtStatus *create_provider(OrtEpFactory *factory, const OrtHardwareDevice *const *hardware,
                                  const OrtKeyValuePairs *const *metadata, size_t count,
                                  const OrtSessionOptions *options, const OrtLogger *logger,
                                  OrtEp **provider) {
    (void)factory, (void)hardware, (void)metadata, (void)count;
    return provider_create(options, logger, process_logger, provider);
}

static void release_provider(OrtEpFactory *factory, OrtEp *provider) {
    (void)factory;
    provider_release(provider);
}

/* ONNX Runtime's own allocator and copies serve host memory. */
static OrtStatus *create_allocator(OrtEpFactory *factory, const OrtMemoryInfo *memory,
                                   const OrtKeyValuePairs *options, OrtAllocator **allocator) {
    (void)factory, (void)memory, (void)options;
    *allocator = NULL;
    return NULL;
}

static void release_allocator(OrtEpFactory *factory, OrtAllocator *allocator) {
    (void)factory, (void)allocator;
}

static OrtStatus *create_transfer(OrtEpFactory *factory, OrtDataTransferImpl **transfer) {
    (void)factory;
    *transfer = NULL;
    return NULL;
}

static bool is_stream_aware(const OrtEpFactory *factory) {
    (void)factory;
    return false;
}

static OrtEpFactory only_factory = {
    .ort_version_supported = OLDEST_API,
    .GetName = get_name,
    .GetVendor = get_vendor,
    .GetVendorId = get_vendor_id,
    .GetVersion = get_version,
    .GetSupportedDevices = get_devices,
    .CreateEp = create_provider,
    .ReleaseEp = release_provider,
    .CreateAllocator = create_allocator,
    .ReleaseAllocator = release_allocator,
    .CreateDataTransfer = create_transfer,
    .IsStreamAware = is_stream_aware,
};

OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                             OrtEpFactory **factories, size_t capacity, size_t *count) {
    (void)name;
    RETURN_IF_ERROR(host_connect(base));
    if (capacity == 0) {
        return fail(ORT_INVALID_ARGUMENT, "Snug: there is no room for a factory");
    }
    process_logger = logger;
    factories[0] = &only_factory;
    *count = 1;
    return NULL;
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
    (void)factory;
    return NULL;
}
