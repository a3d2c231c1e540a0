// Gives torch two devices, cuda:0 and cuda:1, whose memory is the host's.
// Torch's own code then takes its CUDA paths: other operations, and a thread for backward passes.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <torch/library.h>

using c10::Device;
using c10::DispatchKey;
using c10::IValue;
using c10::Stream;

namespace {

thread_local c10::DeviceIndex current = 0;
at::Generator generators[3];  // the CPU's, and one for each device

struct Guard final : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  Device getDevice() const override { return Device(c10::kCUDA, current); }
  void setDevice(Device device) const override { current = device.index(); }
  void uncheckedSetDevice(Device device) const noexcept override { current = device.index(); }
  Device exchangeDevice(Device device) const override {
    return Device(c10::kCUDA, std::exchange(current, device.index()));
  }
  c10::DeviceIndex deviceCount() const noexcept override { return 2; }
  Stream getStream(Device device) const noexcept override { return Stream(Stream::DEFAULT, device); }
  Stream exchangeStream(Stream stream) const noexcept override { return stream; }
  void record(void**, const Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
};

struct Hooks final : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  long versionCuDNN() const override { return 0; }
  long versionRuntimeCuDNN() const override { return 0; }
};

void label(const at::Tensor& tensor, Device device) {
  c10::TensorImpl* own = tensor.unsafeGetTensorImpl();
  const bool may_change = own->allow_tensor_metadata_change();
  own->set_allow_tensor_metadata_change(true);
  own->storage().mutable_data_ptr().unsafe_set_device(device);
  own->set_storage_keep_dtype(own->storage());
  own->_change_backend_component_keys(device);
  own->set_allow_tensor_metadata_change(may_change);
}

std::vector<at::Tensor> tensors_in(c10::ArrayRef<IValue> values) {
  std::vector<at::Tensor> found;
  for (const IValue& each : values) {
    if (each.isTensor() && each.toTensor().defined()) found.push_back(each.toTensor());
    if (each.isList())
      for (const at::Tensor& inner : tensors_in(each.toListRef())) found.push_back(inner);
  }
  return found;
}

// Labels tensors as the CPU's for a while, and swaps in the device's generator if asked to.
struct OnTheHost {
  std::vector<std::pair<at::Tensor, Device>> moved;
  at::Generator* own = nullptr;

  void swap_generators() {
    const at::Tensor state = own->get_state();
    own->set_state(generators[0].get_state());
    generators[0].set_state(state);
  }
  ~OnTheHost() {
    for (auto& [tensor, device] : moved) label(tensor, device);
    if (own) swap_generators();
  }
};

// Runs an operation by its kernel for the CPU. As on a GPU, the only tensors that may be
// elsewhere are a CPU's scalars and indices, and the source of a copy.
void run(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  static std::recursive_mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  const std::string& name = op.schema().name();
  const size_t first = stack->size() - op.schema().arguments().size();
  std::optional<Device> device;
  bool is_random = op.hasTag(at::Tag::nondeterministic_seeded), takes_storage = false;
  OnTheHost host;
  std::vector<std::pair<at::Tensor, Device>> given;
  for (size_t n = first; n < stack->size(); n++) {
    IValue& argument = (*stack)[n];
    is_random &= !argument.isGenerator(), takes_storage |= argument.isStorage();
    if (argument.isDevice()) {
      device = argument.toDevice().has_index() ? argument.toDevice() : Device(c10::kCUDA, current);
      argument = Device(c10::kCPU);
    }
    const bool is_index = op.schema().arguments()[n - first].name() == "indices" && argument.isList();
    for (const at::Tensor& each : tensors_in(argument)) {
      if (each.is_cpu() && (each.dim() == 0 || is_index)) continue;
      if (!device) device = each.device();
      TORCH_CHECK(each.device() == *device || name == "aten::copy_", "Expected all tensors to be on ",
                  "the same device, but ", name, " got ", *device, " and ", each.device());
      given.emplace_back(each, each.device());
    }
  }
  if (!takes_storage) host.moved = given;  // That kernel compares labels, and reads no element.
  for (auto& [tensor, _] : host.moved) label(tensor, c10::kCPU);
  if (is_random) {
    host.own = &generators[1 + device->index()];
    host.swap_generators();
  }
  const c10::impl::ExcludeDispatchKeyGuard below(c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
  if (name != "aten::copy_")
    for (const at::Tensor& each : tensors_in(c10::ArrayRef<IValue>(*stack).slice(first)))
      host.moved.emplace_back(each, *device);
}

}  // namespace

// Takes the three generators, and the names of the operations to run, one a line.
extern "C" void install(c10::GeneratorImpl** given, const char* names) {
  for (int n = 0; n < 3; n++)
    generators[n] = at::Generator(c10::intrusive_ptr<c10::GeneratorImpl>::reclaim_copy(given[n]));
  c10::impl::DeviceGuardImplRegistrar(c10::kCUDA, new Guard);
  // Torch has chosen its hooks by now, so ours take their place.
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks;
  auto* library = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, 0);
  std::istringstream lines(names);
  for (std::string name; std::getline(lines, name);)
    library->impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<&run>());
}

// Returns the thread's device, and then makes it `index`, unless that is negative.
extern "C" int exchange_device(int index) { return std::exchange(current, index < 0 ? current : index); }
