// An OpenIGTLink server whose messages the reference library packs and unpacks. It takes orders on its standard input,
// and prints what it receives. The sockets are its own, since the library's listen on every address.
//
//   transform NAME SECONDS FRACTION 12×NUMBER
//   image NAME SECONDS FRACTION 12×NUMBER COLUMNS ROWS SLICES COLOURS TYPE ENDIAN, a line break, and the pixels
//   bytes COUNT, a line break, and the bytes
//   hangup

#include <arpa/inet.h>
#include <igtlImageMessage.h>
#include <igtlStringMessage.h>
#include <igtlTransformMessage.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <iostream>
#include <thread>
#include <vector>

static std::atomic<int> client{-1};

static bool receive(void* into, int size) { return recv(client, into, size, MSG_WAITALL) == size; }

template <typename Message>
static typename Message::Pointer body(igtl::MessageHeader::Pointer header) {
  auto message = Message::New();
  message->SetMessageHeader(header);
  message->AllocatePack();
  receive(message->GetPackBodyPointer(), message->GetPackBodySize());
  if (!(message->Unpack(1) & igtl::MessageHeader::UNPACK_BODY)) _exit(1);  // its checksum is wrong
  return message;
}

static void print_messages(int listener) {
  while ((client = accept(listener, nullptr, nullptr)) >= 0) {
    int yes = 1;
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    std::cout << "connected" << std::endl;
    auto header = igtl::MessageHeader::New();
    for (header->InitPack(); receive(header->GetPackPointer(), header->GetPackSize()); header->InitPack()) {
      header->Unpack();
      unsigned seconds, fraction;
      header->GetTimeStamp(&seconds, &fraction);
      std::cout << header->GetDeviceName() << ' ' << seconds << ' ' << fraction << ' ';
      if (std::string(header->GetDeviceType()) == "STRING") {
        std::cout << body<igtl::StringMessage>(header)->GetString();
      } else {
        igtl::Matrix4x4 matrix;
        body<igtl::TransformMessage>(header)->GetMatrix(matrix);
        for (int index = 0; index < 16; index++) std::cout << matrix[index / 4][index % 4] << ' ';
      }
      std::cout << std::endl;
    }
    close(client.exchange(-1));
    std::cout << "closed" << std::endl;
  }
}

static void read_start(igtl::MessageBase* message, igtl::Matrix4x4& matrix) {
  std::string name, number;
  unsigned seconds, fraction;
  std::cin >> name >> seconds >> fraction;
  message->SetDeviceName(name.c_str());
  message->SetTimeStamp(seconds, fraction);
  igtl::IdentityMatrix(matrix);
  for (int index = 0; index < 12 && std::cin >> number; index++) matrix[index / 4][index % 4] = std::stod(number);
}

static void send_packed(igtl::MessageBase* message) {
  message->Pack();
  send(client, message->GetPackPointer(), message->GetPackSize(), MSG_NOSIGNAL);
}

static void send_image() {
  auto image = igtl::ImageMessage::New();
  igtl::Matrix4x4 matrix;
  read_start(image, matrix);
  int size[3], start[3] = {0, 0, 0}, colours, type, endian;
  std::cin >> size[0] >> size[1] >> size[2] >> colours >> type >> endian;
  // The order gives the first pixel's position, and the protocol wants the middle's. Unit axes go with the spacing.
  float spacing[3];
  for (int axis = 0; axis < 3; axis++) {
    spacing[axis] = std::hypot(matrix[0][axis], matrix[1][axis], matrix[2][axis]);
    for (int row = 0; row < 3; row++) {
      matrix[row][3] += matrix[row][axis] * (size[axis] - 1) / 2;
      matrix[row][axis] /= spacing[axis];
    }
  }
  image->SetDimensions(size);
  image->SetSubVolume(size, start);
  image->SetSpacing(spacing);
  image->SetMatrix(matrix);
  image->SetNumComponents(colours);
  image->SetScalarType(type);
  image->SetEndian(endian);
  image->AllocateScalars();
  std::cin.ignore().read(static_cast<char*>(image->GetScalarPointer()), image->GetImageSize());
  send_packed(image);
}

int main(int, char** arguments) {
  int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{AF_INET, htons(std::stoi(arguments[1])), {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  if (bind(listener, reinterpret_cast<sockaddr*>(&address), length) || listen(listener, 1)) return 1;
  getsockname(listener, reinterpret_cast<sockaddr*>(&address), &length);
  std::cin.tie(nullptr);
  std::cout.precision(9);
  std::cout << ntohs(address.sin_port) << std::endl;
  std::thread(print_messages, listener).detach();

  for (std::string order; std::cin >> order;) {
    if (order == "image") {
      send_image();
    } else if (order == "transform") {
      auto transform = igtl::TransformMessage::New();
      igtl::Matrix4x4 matrix;
      read_start(transform, matrix);
      transform->SetMatrix(matrix);
      send_packed(transform);
    } else if (order == "bytes") {
      size_t count;
      std::cin >> count;
      std::vector<char> bytes(count);
      std::cin.ignore().read(bytes.data(), count);
      send(client, bytes.data(), count, MSG_NOSIGNAL);
    } else {
      shutdown(client, SHUT_RDWR);
    }
  }
  _exit(0);
}
